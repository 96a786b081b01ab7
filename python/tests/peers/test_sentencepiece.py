import io
import json
import math
import pickle
import shutil
from pathlib import Path

import kenlm
import pytest
import sentencepiece
from huggingface_hub import hf_hub_download
from pytest import approx
from tokenizers import Tokenizer

import tinyllm.kenlm as stand_in
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus


@pytest.fixture
def peer(train):
    model = io.BytesIO()
    how = {"num_threads": 1}  # with more, it crashes in a forked process, such as mutmut's
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(train), model_writer=model, vocab_size=600, minloglevel=2, **how
    )
    Path("sp.model").write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor("sp.model", **how)


def test_training_uses_its_ids(peer, train, held_out, tinyllm):
    lm = NGramLM(3, vocab_size=600)
    lm.fit([[*ids, peer.eos_id()] for ids in peer.encode(train)])
    lm.save("expected")
    files = tinyllm.train("train.txt --tokenizer sp.model")
    assert files["model.safetensors"] == Path("expected").read_bytes()
    TextLM.train(train, 3, tokenizer=peer).save("python")
    assert tinyllm.files("python")["model.safetensors"] == files["model.safetensors"]
    model = pickle.loads(pickle.dumps(TextLM.load("m")))
    assert model.ids("the </s> 字") == peer.encode("the </s> 字")
    assert model.generate("the return", 1, temperature=0)[0] == " "
    model.export("m.arpa")
    assert "SentencePiece" in tinyllm.fails("lm info --model m.arpa")
    again = TextLM.load("m.arpa", tokenizer="sp.model")
    assert again.perplexities(held_out) == approx(model.perplexities(held_out), rel=1e-7, abs=0)
    line, module = "the return value of a function", stand_in.Model("m")
    expected = approx(model.logprob(line) / math.log(10), rel=1e-12, abs=0)
    assert module.score(line) == expected
    assert module.score(" ".join(peer.encode(line, out_type=str))) == expected


@pytest.mark.parametrize("kind", ["sp.model", "tokenizer.json"])
def test_the_pieces_are_a_foreign_models_words(
    kind, peer, train, held_out, kenlm_program, tinyllm, write, chunking
):
    if kind == "tokenizer.json":
        gpt2 = Tokenizer.from_file(
            shutil.copy(hf_hub_download("openai-community/gpt2", kind), kind)
        )

    def cut(line):
        line = line.lower()
        return " ".join(
            peer.encode(line, out_type=str) if kind == "sp.model" else gpt2.encode(line).tokens
        )

    kenlm_program("lmplz -o 3 -S 50M --arpa k.arpa", "\n".join(map(cut, train[:1500])) + "\n")
    kenlm_program("build_binary k.arpa k.bin")
    lines, theirs = [*held_out[:99], "The 字 end"], kenlm.Model("k.bin")
    expected = approx([theirs.score(cut(line)) * math.log(10) for line in lines], rel=1e-6, abs=0)
    for path in "k.bin", "k.arpa":
        model = TextLM.load(path, tokenizer=kind, lowercase=True)
        assert pickle.loads(pickle.dumps(model)).scores(lines).logprob == expected
        with pytest.raises(ValueError, match="model of pieces"):
            TextLM.load(path).perplexity("the value of the function is used as the key")
    assert model.evaluate(Corpus(write("t", lines))) == model.evaluate(lines)
    for prompt in "the return", "one of":
        piece = model.predict(prompt, 1)[0][0].replace("▁", " ").replace("Ġ", " ")
        assert model.generate(prompt, 1, temperature=0) == piece
    assert piece[0] == " "
    assert len(model.explain(lines[-1]).tokens) == len(cut(lines[-1]).split()) + 1

    with pytest.raises(ValueError, match="already cut into pieces"):
        model.perplexity(cut("one of the values of the return"))
    TextLM.train(train[:99], 2, tokenizer=kind, lowercase=True).save("own")
    tinyllm(f"lm filter --model own --minus k.bin --tokenizer {kind} --lowercase --data t --out o")
    if kind == "sp.model":
        TextLM.train(train, 1, tokenizer="verbatim").export("w.arpa")
        assert "no pieces of" in tinyllm.fails(f"lm info --model w.arpa --tokenizer {kind}")

    tinyllm(f"lm compile --model k.arpa --tokenizer {kind} --lowercase --out c")
    tinyllm("lm mix c c --weights 1 1 --out again.arpa")
    assert TextLM.load("c").scores(lines).logprob == expected
    for tokenizer in kind, "c":
        assert TextLM.load("again.arpa", tokenizer=tokenizer).scores(lines).logprob == expected


def test_a_real_model_and_a_damaged_one(tinyllm, write):
    path = hf_hub_download("google-t5/t5-small", "spiece.model")
    model = TextLM.train(["Hello world"], 2, tokenizer=path)
    assert model.ids("Hello world") == sentencepiece.SentencePieceProcessor(path).encode(
        "Hello world"
    )
    write("cut.model", Path(path).read_bytes()[:9999])
    assert "cut.model: not a usable SentencePiece" in tinyllm.train_fails(
        f"{write('a', 'a')} --tokenizer cut.model"
    )


@pytest.mark.parametrize(
    ("name", "size", "rel"), [("sentencepiece", 5, 1e-15), ("pieces", 4, 1e-7)]
)
def test_a_saved_model_keeps_its_scores(name, size, rel, course):
    """Bigrams of the pieces a and b, with D = 1/2. The second came through ARPA's eight digits."""
    model = TextLM.load(course / "fixtures/models" / name)
    p = 1 / 2 + (1 / 6 + 1 / 2 / size) / 2
    assert model.perplexity("ab") == approx(1 / p, rel=rel, abs=0)


@pytest.mark.parametrize("form", ["trained", "pieces"])
def test_the_unknown_share_is_that_of_the_text(form, peer, train, tinyllm, write):
    TextLM.train(train, 3, tokenizer=peer).save("trained")
    cut = [" ".join(pieces) for pieces in peer.encode(train, out_type=str)]
    TextLM.train(cut, 3, tokenizer="verbatim").export("pieces.arpa")
    model = "trained" if form == "trained" else "pieces.arpa --tokenizer sp.model"
    mostly_known = ["the return value", "the return value 字", "value 字字字字"]
    write("in.txt", ["это совсем другой язык", "字" * 600, "value 字字字字字字", *mostly_known])
    tinyllm(f"lm filter --model {model} --data in.txt --max-oov 0.5 --out kept.txt")
    assert Path("kept.txt").read_text("utf-8").splitlines() == mostly_known


def test_every_unknown_subword_gets_its_share(peer, train):
    model = TextLM.train([*train, *["字 字"] * 50], 2, tokenizer=peer)
    p1 = model.tables.distribution(())
    ids = [*peer.encode("a 字 b 字"), peer.eos_id()]
    expected = model.lm.nll(ids).sum() + 2 * math.log(p1[peer.unk_id()] / p1.min())
    assert -model.logprob("a 字 b 字") == approx(expected, rel=1e-12, abs=0)


def test_eval_takes_a_plain_file_whole(peer, train, held_out, tinyllm, write):
    text = "\n".join(held_out) + "\n"
    model = TextLM.train(["\n".join(train)], 3, tokenizer=peer)
    model.save("m")
    whole = tinyllm(f"eval --model m --data {write('t.txt', text)} --whole-files")
    ids = [*peer.encode(text), peer.eos_id()]
    assert whole["ppl"] == approx(model.lm.perplexity(ids), rel=1e-12, abs=0)
    by_line = tinyllm("eval --model m --data t.txt")
    assert (whole["sequences"], by_line["sequences"]) == (1, len(held_out))


def test_a_run_of_unknown_characters_pays_for_each(peer, train, held_out):
    """SentencePiece gives one <unk> for a whole run, be it a page in another script."""
    model = TextLM.train([*train, *["字字", "это так"] * 200], 3, tokenizer=peer)
    p1 = model.tables.distribution(())
    log_m = math.log(p1[peer.unk_id()] / p1.min())
    texts, n_unknown = (
        ["a 字字字 b 字", "the value", "это совсем другой язык", "字" * 50],
        [4, 0, 19, 50],
    )
    plain = [model.lm.nll([*ids, peer.eos_id()]).sum() for ids in peer.encode(texts)]
    expected = approx([-nll - n * log_m for nll, n in zip(plain, n_unknown)], rel=1e-12, abs=0)
    assert model.scores(texts).logprob.tolist() == expected
    assert list(map(model.logprob, texts)) == expected
    assert min(model.perplexities(texts[2:])) > max(model.perplexities(train[:200]))

    model.save("m")
    module = stand_in.Model("m")
    cut = [" ".join(pieces) for pieces in peer.encode(texts, out_type=str)]
    for sentences in texts, cut:
        assert [module.score(text) * math.log(10) for text in sentences] == expected
    model.export("m.binary")
    exported = TextLM.load("m.binary", tokenizer="sp.model")
    assert exported.scores(texts).logprob == approx(model.scores(texts).logprob, rel=1e-6, abs=0)
    assert exported.logprob(texts[0]) == approx(model.logprob(texts[0]), rel=1e-6, abs=0)
    state = stand_in.State()
    module.BeginSentenceWrite(state)
    by_word = sum(module.BaseScore(state, word, state) for word in ["字字字", "</s>"])
    assert by_word == approx(module.score("字字字"), rel=1e-12, abs=0)


def test_a_word_that_is_one_unknown_run_pays_for_each_character(train):
    file = io.BytesIO()
    how = {"vocab_size": 600, "minloglevel": 2, "num_threads": 1, "add_dummy_prefix": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(train), model_writer=file, **how
    )
    peer = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    model = TextLM.train([*train, *["字"] * 200], 2, tokenizer=peer)
    p1 = model.tables.distribution(())
    p = model.lm.prob([], peer.unk_id()) / (p1[peer.unk_id()] / p1.min()) ** 3
    assert model.prob("", "字字字") == approx(p, rel=1e-12, abs=0)
    assert model.advance(model.start(), "字字字")[0] == approx(math.log(p), rel=1e-12, abs=0)


def test_a_longer_unknown_run_brings_no_text_closer_to_a_domain(peer, train, write):
    general = TextLM.train([*train, *["字"] * 500], 2, tokenizer=peer)
    domain = TextLM.train(train[:50], 2, tokenizer=peer)
    corpus = Corpus(write("in.txt", [f"{train[99]} {'字' * n}" for n in (1, 3)]))
    filter_corpus(domain, corpus, "out.jsonl", Rules(minus=general))
    short, long = map(json.loads, Path("out.jsonl").read_text("utf-8").splitlines())
    assert long["diff"] == approx(short["diff"], rel=1e-12, abs=0)
