"""A compressed file may hold many streams. All of them are read, or the file is refused."""

import bz2
import gzip
import lzma
from functools import partial
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM

COMPRESS = {"gz": partial(gzip.compress, mtime=0), "bz2": bz2.compress, "xz": lzma.compress}
XZ_MAGIC = b"\xfd7zXZ\0"


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.fixture
def text(prose):
    return "".join(line + "\n" for line in prose).encode()


@pytest.mark.parametrize(
    ("suffix", "padding"), [("xz", 4), ("xz", 1 << 17), ("xz", 0), ("gz", 4), ("bz2", 0)]
)
def test_every_stream_is_read(suffix, padding, text, tinyllm, write):
    data = b"".join(COMPRESS[suffix](part) + bytes(padding) for part in (text, b"", text))
    expected = tinyllm.train(write("twice.txt", text * 2))
    assert tinyllm.train(write(f"a.{suffix}", data)) == expected
    assert tinyllm.train("-", stdin=data) == expected


def test_an_arpa_file_is_read_past_padding(prose, write):
    TextLM.train(prose, 2).export("m.arpa")
    arpa = Path("m.arpa").read_bytes()
    write("m.arpa.xz", lzma.compress(arpa[:999]) + bytes(8) + lzma.compress(arpa[999:]))
    assert TextLM.load("m.arpa.xz").evaluate(prose) == TextLM.load("m.arpa").evaluate(prose)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_damage_to_a_later_stream_is_refused(suffix, text, tinyllm, write):
    stream = COMPRESS[suffix](text)
    bad_headers = [flipped(stream, place) for place in (0, 1, 2)]
    for second in *bad_headers, flipped(stream, 40), stream[:3], stream[:-1], b"plain text\n":
        name = write(f"a.{suffix}", stream + second)
        assert "damaged" in tinyllm.train_fails(name)
        assert "damaged" in tinyllm.train_fails("-", stdin=stream + second)
        with pytest.raises(ValueError, match="damaged"):
            TextLM.train(Corpus(name), 2)


def test_every_byte_of_a_later_xz_header_is_checked(text, tinyllm, write):
    stream = lzma.compress(text)
    for place in range(12):
        assert "damaged" in tinyllm.train_fails(write("a.xz", stream + flipped(stream, place)))


def test_damage_to_our_own_xz_output_is_refused(text, tinyllm, write):
    tinyllm.train(write("a.txt", text))
    write("b.txt", text)
    tinyllm("lm filter --model m --data a.txt b.txt --max-ppl 1e9 --out kept.xz")
    data = Path("kept.xz").read_bytes()
    assert lzma.decompress(data) == text * 2
    write("kept.xz", flipped(data, data.index(XZ_MAGIC, 1)))
    assert "damaged" in tinyllm.fails("lm filter --model m --data kept.xz --max-ppl 1e9 --out x")
    assert not Path("x").exists()
