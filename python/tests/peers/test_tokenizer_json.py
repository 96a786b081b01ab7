"""A model of a tokenizer.json is the model of the ids that the `tokenizers` package gives."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from pytest import approx
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tinyllm.infer.spec import NGramDraft
from tinyllm.io.safetensors import load_safetensors
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, PhraseIndex, TextLM

GPT2, T5, BERT = "openai-community/gpt2", "google-t5/t5-small", "google-bert/bert-base-uncased"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CODE = "def f(x):\n    return x"
END_OF_TEXT = 50256


def download(name):
    shutil.copy(hf_hub_download(name, "tokenizer.json"), "t.json")
    return Tokenizer.from_file("t.json")


def ids(peer, text):
    return peer.encode(text, add_special_tokens=False).ids


def assert_counts(sequences, vocab_size, folder="m"):
    lm = NGramLM(3, vocab_size=vocab_size)
    lm.fit(sequences)
    lm.save("expected.safetensors")
    assert (
        Path(folder, "model.safetensors").read_bytes() == Path("expected.safetensors").read_bytes()
    )
    return lm


def word_level(vocabulary, special):
    peer = Tokenizer(models.WordLevel({token: i for i, token in enumerate(vocabulary)}, "?"))
    peer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    peer.add_special_tokens(special)
    peer.save("t.json")


def test_a_document_is_one_sequence_with_its_newlines(tinyllm, write):
    peer = download(GPT2)
    texts = [CODE, "a\r\n\r\nb\n"]
    sequences = [[*ids(peer, text), END_OF_TEXT] for text in texts]
    TextLM.train(texts, 3, tokenizer="t.json").save("strings")
    lm = assert_counts(sequences, 50257, "strings")
    write("a.jsonl", [json.dumps({"text": text}) for text in texts])
    assert tinyllm.train("a.jsonl --tokenizer t.json") == tinyllm.files("strings")

    model, prompt = TextLM.load("m"), ids(peer, "def f(x):")
    assert model.perplexities(texts) == approx(
        list(map(lm.perplexity, sequences)), rel=1e-12, abs=0
    )
    assert model.prob("def f(x):", "\n") == lm.prob(prompt, *ids(peer, "\n"))
    assert model.prob("def f(x):\n", " ") == lm.prob(ids(peer, "def f(x):\n"), *ids(peer, " "))
    assert NGramDraft(model.lm).propose(prompt, 1, None)[0] == ids(peer, "\n")


def test_lines_makes_each_line_a_sequence(tinyllm, write):
    peer = download(GPT2)
    sequences = [[*ids(peer, line), END_OF_TEXT] for line in CODE.split("\n")]
    tinyllm.train(write("a.jsonl", [json.dumps({"text": CODE})]) + " --tokenizer t.json --lines")
    lm = assert_counts(sequences, 50257)
    nll = sum(lm.nll(sequence).sum() for sequence in sequences)
    assert TextLM.load("m").logprob(CODE) == approx(-nll, rel=1e-12, abs=0)


def test_a_plain_files_lines_are_documents_unless_it_is_taken_whole(tinyllm, write):
    peer = download(GPT2)
    tinyllm.train(write("a.py", [CODE]) + " --tokenizer t.json")
    assert_counts([[*ids(peer, line), END_OF_TEXT] for line in CODE.split("\n")], 50257)
    whole = [*ids(peer, CODE + "\n"), END_OF_TEXT]
    files = tinyllm.train("a.py --tokenizer t.json --whole-files")
    lm = assert_counts([whole], 50257)
    result = tinyllm("eval --model m --data a.py")
    assert result["ppl"] == approx(lm.perplexity(whole), rel=1e-12, abs=0)
    TextLM.train(Corpus("a.py"), 3, tokenizer="t.json", whole_files=True).save("python")
    assert tinyllm.files("python") == files


def test_a_model_saved_as_lines_stays_one(course):
    """A bigram of "a b" with D = 1/2 and V = 4, whose config has `lines: false`."""
    model = TextLM.load(course / "fixtures/models/subwords")
    model.save("saved")
    model.compile("compiled")
    p = 1 / 2 + (1 / 6 + 1 / 8) / 2
    for copy in model, TextLM.load("saved"), TextLM.load("compiled"):
        assert copy.perplexity("a b\na b") == approx(1 / p, rel=1e-14, abs=0)


@pytest.mark.parametrize("special", [["<|endoftext|>"], []])
def test_only_a_special_token_is_guessed_to_be_the_end(special):
    """The end is id 4: the special token, as in Qwen's vocabulary, or else the next free id."""
    word_level(["?", "a", "b", "</s>"], special)
    TextLM.train(["a </s> b"], 3, tokenizer="t.json").save("m")
    assert_counts([[1, 3, 2, 4]], 5)


def test_the_end_token_can_be_chosen(tinyllm, write):
    peer = download(SMOL)
    sequence = [*ids(peer, "the cat sat"), peer.token_to_id("<|im_end|>")]
    write("a.txt", ["the cat sat"])
    files = tinyllm.train("a.txt --tokenizer t.json --eos <|im_end|>")
    lm = assert_counts([sequence], peer.get_vocab_size())
    assert tinyllm("eval --model m --data a.txt")["ppl"] == approx(
        lm.perplexity(sequence), rel=1e-12, abs=0
    )
    TextLM.train(Corpus("a.txt"), 3, tokenizer="t.json", eos="<|im_end|>").save("python")
    assert tinyllm.files("python") == files
    assert "<|nowhere|>" in tinyllm.train_fails("a.txt --tokenizer t.json --eos <|nowhere|>")


def test_the_vocabulary_can_be_padded_to_a_models_width(tinyllm, write):
    peer = download(T5)
    tinyllm.train(write("a.txt", ["the cat sat"]) + " --tokenizer t.json --vocab-size 32128")
    assert_counts([[*ids(peer, "the cat sat"), peer.token_to_id("</s>")]], 32128)
    assert TextLM.load("m").lm.logprobs([]).shape == (32128,)
    assert "32100" in tinyllm.train_fails("a.txt --tokenizer t.json --vocab-size 32099")


def test_the_end_and_the_padding_survive_every_form():
    word_level(["?", "a", "b"], ["<|endoftext|>", "<|im_end|>"])
    model = TextLM.train(["a b"], 3, tokenizer="t.json", eos="<|im_end|>", vocab_size=9)
    model.save("m")
    model.compile("compiled")
    model.export("m.arpa")
    expected = approx(assert_counts([[1, 2, 4]], 9).perplexity([2, 1, 4]), rel=1e-7, abs=0)
    for copy in (
        TextLM.load("m"),
        TextLM.load("compiled"),
        TextLM.load("m.arpa", tokenizer="t.json"),
    ):
        assert (copy.lm.vocab_size, copy.perplexity("b a")) == (9, expected)
        assert all(isinstance(token, str) for token, _ in copy.predict("a", 9))


@pytest.mark.parametrize(
    ("name", "prompt", "rest"),
    [
        (T5, "the cat", " sat down"),
        (BERT, "token", "ization works"),
        (BERT, "the cat", " sat down"),
    ],
)
def test_new_text_joins_the_prompt_as_the_tokenizer_decodes_them(name, prompt, rest, tinyllm):
    download(name)
    model = TextLM.train([prompt + rest], 3, tokenizer="t.json")
    assert model.generate(prompt, temperature=0) == rest
    assert model.generate(temperature=0) == prompt + rest
    model.save("m")
    assert tinyllm(["generate", "--model", "m", "--greedy", "--prompt", prompt])["text"] == rest


def test_the_end_tokens_name_stays_text_under_a_unigram_model():
    end = download(T5).token_to_id("</s>")
    model = TextLM.train(["use </s> to"], 3, tokenizer="t.json")
    model.save("m")
    tensors, _ = load_safetensors("m/model.safetensors")
    assert tensors["order1.counts"][tensors["order1.grams"][:, 0] == end].tolist() == [1]
    scores = model.scores(["use </s> to"])
    assert scores.tokens[0] - scores.words[0] == 1


def test_dropout_is_off(prose):
    peer = Tokenizer(models.BPE())
    peer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    peer.train_from_iterator(prose, trainers.BpeTrainer(vocab_size=200, show_progress=False))
    definition = json.loads(peer.to_str())
    definition["model"]["dropout"] = 0.3
    Path("t.json").write_text(json.dumps(definition))
    TextLM.train(prose, 3, tokenizer="t.json").save("m")
    sequences = [[*ids(peer, line), 200] for line in prose]
    expected = list(map(assert_counts(sequences, 201).perplexity, sequences))
    assert TextLM.load("m").perplexities(prose) == approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("package", ["tokenizers", "transformers"])
def test_a_tokenizer_object_will_do_and_is_left_as_it_was(package, prose):
    given = peer = download(GPT2)
    sequences = [[*ids(peer, line), END_OF_TEXT] for line in prose]
    if package == "transformers":
        given = pytest.importorskip(package).PreTrainedTokenizerFast(tokenizer_file="t.json")
        peer = given.backend_tokenizer
    peer.enable_truncation(4)
    TextLM.train(prose, 3, tokenizer=given).save("m")
    expected = assert_counts(sequences, 50257).perplexity(sequences[0])
    assert TextLM.load("m").perplexity(prose[0]) == approx(expected, rel=1e-12, abs=0)
    assert (peer.truncation["max_length"], peer.encode_special_tokens) == (4, False)


def test_a_whole_file_keeps_its_line_ends_and_an_export_knows_its_tokenizer_in_any_layout(write):
    gpt2 = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    text = "the work\r\nthe work\r\n"
    model = TextLM.train(Corpus(write("a", text)), 2, tokenizer=gpt2, whole_files=True)
    result = model.evaluate(Corpus("a"))
    assert (result["tokens"], result["bytes"]) == (len(gpt2.encode(text).ids) + 1, 20)
    model.export("m.arpa")
    gpt2.save("pretty.json", pretty=True)
    again = TextLM.load("m.arpa", tokenizer="pretty.json")
    assert again.perplexity(text) == approx(result["ppl"], rel=1e-7, abs=0)


@pytest.mark.parametrize("how", [{}, {"lines": True}, {"whole_files": True}])
@pytest.mark.parametrize("text", ["the work", "the work\r\nthe work\r\n"])
def test_a_clean_function_that_changes_nothing_changes_no_number(how, text, write):
    TextLM.train([text], 2, tokenizer=download(GPT2), **how).save("m")
    plain, model = TextLM.load("m"), TextLM.load("m", clean=lambda text: text)
    for texts in [text], Corpus(write("a", text)):
        assert model.evaluate(texts) == plain.evaluate(texts)


def test_an_end_token_that_is_also_the_unknown_one_is_no_unknown_word(prose):
    from tokenizers import Tokenizer, models, trainers

    engine = Tokenizer(models.BPE(unk_token="<|endoftext|>"))
    trainer = trainers.BpeTrainer(vocab_size=120, special_tokens=["<|endoftext|>"])
    engine.train_from_iterator(prose, trainer)
    model = TextLM.train(prose, 3, tokenizer=engine)
    report = model.evaluate(prose[:1])
    assert report["oov"] == 0
    assert model.perplexity(prose[0]) == pytest.approx(report["ppl"], rel=1e-12, abs=0)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-cased"])
def test_an_index_of_a_whole_file_knows_its_lines(name, write):
    write("t.txt", ["a red fox", "", "", "and a red hen,", "  a red", "cat"])
    index = PhraseIndex.build(Corpus("t.txt"), "i", hf_hub_download(name, "tokenizer.json"))
    assert [found.line for found in index.find(" red")] == [1, 4, 5]
    assert index.count(" red\ncat") == 1
