"""Whatever the bytes, a parser gives a working model, or a ValueError that names the file.

pytest runs a quick seeded version. `make fuzz` runs this file as a script, under atheris.
"""

import json
import os
import random
import struct
import sys
import tempfile
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest

if __name__ == "__main__":
    import atheris

    # atheris never frees the result of a comparison that it traces. These two compare long arrays.
    untraced = ["tinyllm.arrays.probing_table", "tinyllm.arrays.lexicon"]

with atheris.instrument_imports(["tinyllm"], untraced) if __name__ == "__main__" else nullcontext():
    from tinyllm.files.inputs import Reading
    from tinyllm.formats.tables_file import open_tables
    from tinyllm.io.safetensors import load_safetensors, save_safetensors
    from tinyllm.io.tokens import open_tokens
    from tinyllm.lm.ngram import NGramLM
    from tinyllm.text import Corpus, PhraseIndex, TextLM
    from tinyllm.text.tokenizer.base import Tokenizer

MODELS = next(filter(Path.exists, (p / "course/fixtures/models" for p in Path(__file__).parents)))
KENLM = MODELS.parent / "kenlm"
TEXTS = ["a b c", "a b é b", "c a b"]


def seeds():
    """A sound input for each parser. It leaves the directories that some of them need."""
    model = TextLM.train(TEXTS, 3)
    model.save("input.dir")
    model.compile("input.compiled")
    model.compile("seed.quantized", quantize=3)
    model.export("seed.arpa")
    PhraseIndex.build(TEXTS, "input.index")
    two_parts = Path("input.index/index.phrases").read_bytes()
    save_safetensors("seed", {"a": np.ones((2, 1), "f4"), "b": np.uint8([1])}, {"k": "v"})
    tables = Path("input.compiled/model.tables").read_bytes()
    config = json.loads(Path("input.dir/config.json").read_text())
    config["crc32"]["model.words.txt"] = "@"
    return {
        safetensors: Path("seed").read_bytes(),
        model_file: Path("input.dir/model.safetensors").read_bytes(),
        token_file: struct.pack("<4i", 20240520, 1, 3, 6) + struct.pack("<3H", 1, 5, 2),
        arpa: Path("seed.arpa").read_bytes(),
        directory: json.dumps(config).encode() + b"\0a\nb\nc\n\xc3\xa9\n",
        compiled: tables,
        quantized: Path("seed.quantized/model.tables").read_bytes(),
        probing: (KENLM / "probing.bin").read_bytes(),
        trie: (KENLM / "trie.bin").read_bytes(),
        small_trie: (KENLM / "small-trie.bin").read_bytes(),
        phrases: two_parts + two_parts[16:],
        version_1: (MODELS / "compiled-words/model.tables").read_bytes(),
        csv_table: '\ufeffid;text;\r\n1;"a b ""c""\nb";\r\n2;a b é b;\r\n'.encode(),
        tsv_table: 'id\ttext\n1\t"a b" c\n2\ta b é b\n'.encode(),
        json_lines: '{"m": [{"text": "a b"}, {"text": "c"}]}\n{"m": {"text": ["é"]}}\n'.encode(),
        word_list: "<eps> 0\na 1\nb(2) B\nb\n#0 3\né\n".encode(),
    }


def written(path, data):
    Path(path).write_bytes(data)
    return path


def safetensors(data):
    load_safetensors(written("input", data))


def model_file(data):
    return TextLM.load(written("input.safetensors", data))


def token_file(data):
    # Most of the header is zeros, which would waste the fuzzer's time.
    written("input.bin", data[:16] + bytes(1008) + data[16:] if len(data) > 16 else data)
    streamed = [i for ids in Corpus("input.bin").files[0].ids(6) for i in ids.tolist()]
    assert streamed == open_tokens("input.bin").tolist()


def arpa(data):
    return TextLM.load(written("input", data))


def probing(data):
    return arpa(data)


def trie(data):
    return arpa(data)


def small_trie(data):
    return arpa(data)


def phrases(data):
    written("input.index/index.phrases", data)
    index = PhraseIndex.open("input.index", verify=False)
    for phrase in "a", "a b", "b é b":
        assert len(index.find(phrase, 99)) <= index.count(phrase)
        assert all(0 < p <= 1 for _, p in index.predict(phrase) + index.predict())
    assert len(index.overlap([*TEXTS, "a b " * 40], 2).share) == 4


def records(name, field, data):
    """A file that can be read can also be written again, with the same texts."""
    corpus = Corpus(written(name, data), field=field)
    # Without its blank lines, a file with NULs can look like UTF-16, and is then rightly refused.
    if (texts := texts_of(corpus)) and 0 not in data:
        PhraseIndex.open("input.index").decontaminate(corpus, f"copy.{name}", 99)
        assert texts_of(Corpus(f"copy.{name}", field=field)) == texts


def texts_of(corpus):
    return [text for batch in corpus.files[0].records(Reading()) for text in batch.texts]


def csv_table(data):
    records("input.csv", "text", data)


def tsv_table(data):
    records("input.tsv", "text", data)


def json_lines(data):
    records("input.jsonl", "m.text", data)


def word_list(data):
    try:
        TextLM.train(TEXTS, 1, vocab=written("input.txt", data))
    except ValueError as error:
        if "`vocab=`" not in str(error):  # a list that does not suit the text is no fault of a file
            raise


def directory(data):
    config, _, words = data.partition(b"\0")
    written("input.dir/config.json", config.replace(b'"@"', b"%d" % zlib.crc32(words)))
    written("input.dir/model.words.txt", words)
    return TextLM.load("input.dir")


def compiled(data):
    header = data[28:][: int.from_bytes(data[20:24], "little")]
    written(
        "input.compiled/model.tables", data[:24] + struct.pack("<I", zlib.crc32(header)) + data[28:]
    )
    with open("input.compiled/model.tables", "rb") as file:
        tables = open_tables(file)
    return TextLM(NGramLM.from_tables(tables), Tokenizer(tables.vocab_size))


def quantized(data):
    return compiled(data)


def version_1(data):
    return compiled(data)


def check(parser, data):
    """True if the input was accepted."""
    try:
        model = parser(data)
    except ValueError as error:
        assert str(error).startswith("input"), error
        return False
    if model and model.lm.vocab_size < 100_000:
        ids = [0, model.lm.vocab_size - 1, 0]
        with np.errstate(all="ignore"):
            try:
                scores = [*model.lm.nll(ids), *model.lm.logprobs(ids), model.lm.prob(ids, 0)]
                scores += [*model.lm.nll(ids * 600)]
            except ValueError as error:  # only the checksum, which is skipped here, would tell
                assert parser in TABLES and "damaged" in str(error), error
                return False
            if model.tokenizer.name != "ids":
                scores += [*model.perplexities(TEXTS), model.perplexity("a b z " * 1500)]
        assert len(model.tokenizer.names()) == model.lm.vocab_size
        assert parser in TABLES or not np.isnan(scores).any()
        if parser in (model_file, directory):
            assert np.exp(model.lm.logprobs(ids)).sum() == pytest.approx(1, rel=1e-12, abs=0)
    return True


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        new = rng.choice([b"", b"9" * 20, b"null", b"\xff" * 4, data[other : other + 9], None])
        if new is None:
            data[at : at + 1] = rng.choice(b'\0\1\2\3\x7f\xff0129-."[ \n').to_bytes(1, "little")
        else:
            data[at : at + rng.choice([0, len(new), 3])] = new
    return bytes(data[: rng.choice([len(data)] * 9 + [at])])


TABLES = compiled, quantized, version_1, probing  # mapped, so damage can reach the scores
PARSERS = [safetensors, model_file, token_file, arpa, directory, compiled, quantized, version_1]
PARSERS += [probing, trie, small_trie, phrases, csv_table, tsv_table, json_lines, word_list]


@pytest.mark.parametrize("parser", PARSERS)
def test_damaged_inputs(parser):
    seed, rng = seeds()[parser], random.Random(0)
    assert check(parser, seed)
    accepted = [check(parser, mutated(seed, rng)) for _ in range(250)]
    assert 0 < sum(accepted) < len(accepted)


if __name__ == "__main__":
    parser, crashes = globals()[sys.argv[1]], Path.cwd()
    os.chdir(tempfile.mkdtemp(prefix="tinyllm-fuzz-"))
    os.mkdir("corpus")
    written("corpus/seed", seeds()[parser])
    limits = ["-atheris_runs=100000", "-rss_limit_mb=1024", "-timeout=5", "-verbosity=0"]
    flags = ["corpus", f"-artifact_prefix={crashes}/", "-print_final_stats=1", *limits]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[2:]], partial(check, parser))
    atheris.Fuzz()
