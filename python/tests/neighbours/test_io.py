import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tinyllm.files import safetensors, tokens
from tinyllm.files.safetensors import save_rows
from tinyllm.io.safetensors import load_safetensors, read_header, save_safetensors
from tinyllm.io.tokens import HEADER_BYTES, MAGIC, open_tokens, read_tokens_header
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import TextLM


def framed(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape=(1,), offsets=(0, 1), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def test_canonical_bytes(tmp_path):
    tensors = {"a": np.uint8([7]), "o2": np.array([[1], [2]], ">i4"), "o10": np.int32(3)}
    save_safetensors(tmp_path / "t", tensors, {"z": "é", "b": "1"})
    header = (
        '{"__metadata__":{"b":"1","z":"é"},'
        '"o10":{"dtype":"I32","shape":[],"data_offsets":[0,4]},'
        '"o2":{"dtype":"I32","shape":[2,1],"data_offsets":[4,12]},'
        '"a":{"dtype":"U8","shape":[1],"data_offsets":[12,13]}}'
    ).encode()
    padded = header.ljust((len(header) + 7) // 8 * 8)
    assert (tmp_path / "t").read_bytes() == framed(padded, struct.pack("<3iB", 3, 1, 2, 7))
    save_safetensors(tmp_path / "t", {}, {})
    assert (tmp_path / "t").read_bytes() == framed(b"{}      ")


def test_every_dtype_comes_back_as_a_writable_copy(tmp_path):
    tensors = {
        code: np.arange(6, dtype=code).reshape(2, 3).T for code in ["f4", "i4", "f2", "i1", "u1"]
    }
    tensors |= {"empty": np.empty((0, 2), np.int32), "scalar": np.array(2, np.float32)}
    save_safetensors(tmp_path / "t", tensors, {"k": "v"})
    loaded, meta = load_safetensors(tmp_path / "t")
    assert meta == read_header(tmp_path / "t")[1] == {"k": "v"}
    assert read_header(tmp_path / "t")[0]["f2"] == ("F16", (3, 2))
    for name, tensor in tensors.items():
        assert_array_equal(loaded[name], tensor, strict=True)
        assert loaded[name].flags.writeable


def test_rows_in_blocks_give_the_same_file(tmp_path):
    big, small = np.arange(200_000, dtype=np.int32).reshape(-1, 2), np.uint8([1, 2])
    save_safetensors(tmp_path / "whole", {"big": big, "a": small}, {"k": "v"})
    save_rows(tmp_path / "rows", [("big", big[:9]), ("a", small), ("big", big[9:])], {"k": "v"})
    assert (tmp_path / "rows").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize(
    ("tensors", "meta", "fault"),
    [
        ({"x": np.ones(1)}, {}, "'x' is float64; convert it to one of F32, I32"),
        ({"x": np.ones(1, np.uint32)}, {}, "uint32"),
        ({"__metadata__": np.uint8([1])}, {}, "cannot be the name"),
        ({1: np.uint8([1])}, {}, "cannot be the name"),
        ({}, {"n": 1}, "strings to strings"),
    ],
)
def test_the_writer_converts_nothing(tensors, meta, fault, tmp_path):
    with pytest.raises(ValueError, match=fault):
        save_safetensors(tmp_path / "t", tensors, meta)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "cut short"),
        (struct.pack("<Q", 3) + b"{}", "10 bytes and claims a header of 3"),
        (b"\xff" * 20, "not a safetensors file"),
        (framed(b"{"), "JSON is damaged"),
        (framed(b"[" * 100_000), "JSON is damaged"),
        (framed(b"\xff"), "utf-8"),
        (framed([]), "must be an object, not list"),
        (framed(b'{"a":1,"a":1}'), "'a' is repeated"),
        (framed({"__metadata__": {"n": 1}}), "strings to strings"),
        (framed({"__metadata__": ["n"]}), "strings to strings"),
        (framed({"a": entry(dtype="F64")}, b"x"), "'a' is F64, not one of F32, I32"),
        (framed({"a": entry(shape=[2])}, b"x"), r"'a' has shape \[2\] but 1 bytes"),
        (framed({"a": entry(shape=[-1, -1])}, b"x"), "'a' lacks a valid"),
        (framed({"a": entry(shape=[True])}, b"x"), "lacks a valid"),
        (framed({"a": entry(shape=[1] * 65)}, b"x"), "lacks a valid"),
        (framed({"a": entry([0, 2**63], [0, 0])}), "lacks a valid"),
        (framed({"a": entry(offsets=[0.0, 1])}, b"x"), "lacks a valid"),
        (framed({"a": 1}), "lacks a valid"),
        (framed({"a": entry(offsets=[1, 2])}, b"xx"), "'a' leaves a gap"),
        (framed({"a": entry(), "b": entry()}, b"x"), "'b' leaves a gap or overlaps"),
        (framed({"a": entry()}, b"xx"), "its tensors end at"),
        (framed({"a": entry([2**60], [0, 2**60])}), "cut short"),
    ],
)
def test_the_reader_refuses(data, fault, tmp_path):
    (tmp_path / "bad").write_bytes(data)
    for read in load_safetensors, read_header:
        with pytest.raises(ValueError, match=f"bad: .*{fault}"):
            read(tmp_path / "bad")


def test_the_header_has_a_limit(tmp_path, monkeypatch):
    assert safetensors.MAX_HEADER_BYTES == 100_000_000
    monkeypatch.setattr(safetensors, "MAX_HEADER_BYTES", 2)
    (tmp_path / "t").write_bytes(framed(b"{}"))
    assert read_header(tmp_path / "t") == ({}, {})
    (tmp_path / "t").write_bytes(framed(b"{} "))
    with pytest.raises(ValueError, match="the limit is 2"):
        read_header(tmp_path / "t")


def token_file(ids, version=1, count=None, vocab_size=9, magic=20240520):
    header = struct.pack("<4i", magic, version, len(ids) if count is None else count, vocab_size)
    return header.ljust(1024, b"\0") + np.array(ids, "<u4" if version == 2 else "<u2").tobytes()


@pytest.mark.parametrize(
    ("ids", "version", "size"), [([8, 0, 1], 1, 9), ([70_000, 1], 2, 0), ([], 1, 1)]
)
def test_token_files(ids, version, size, tmp_path, monkeypatch):
    monkeypatch.setattr(tokens, "READ_IDS", 2)
    (path := tmp_path / "t.bin").write_bytes(token_file(ids, version, vocab_size=size))
    header = read_tokens_header(path)
    assert (MAGIC, HEADER_BYTES) == (20240520, 1024)
    assert header == {"version": version, "n_tokens": len(ids), "vocab_size": size}
    mapped = open_tokens(path)
    assert mapped.tolist() == ids
    assert not mapped.flags.writeable
    assert isinstance(mapped, np.memmap) or not ids
    blocks = tokens.stream_ids(io.BytesIO(path.read_bytes()[1024:]), header)
    assert [block.tolist() for block in blocks] == [ids[i : i + 2] for i in range(0, len(ids), 2)]


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (token_file([1], magic=0x64636261), "lacks the magic number 20240520"),
        (token_file([1], version=3), "version 3"),
        (token_file([1])[:1023], "1023 bytes of a 1024-byte header"),
        (token_file([1], count=2), "2 tokens take 4 bytes, but 2 follow"),
        (token_file([1]) + b"\0", "take 2 bytes, but 3 follow"),
        (token_file([1], count=-1), "states -1 tokens"),
        (token_file([1], vocab_size=-1), "vocabulary of -1"),
        (token_file([1, 9]), "id 9, but states a vocabulary of 9"),
    ],
)
def test_damaged_token_files(data, fault, tmp_path):
    (tmp_path / "bad.bin").write_bytes(data)
    with pytest.raises(ValueError, match=f"bad.bin: .*{fault}"):
        open_tokens(tmp_path / "bad.bin")
    with pytest.raises(ValueError, match=fault):
        list(tokens.stream_ids(stream := io.BytesIO(data), tokens.parse_header(stream)))


def test_null_metadata_is_no_metadata(write):
    entry = {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}
    header = json.dumps({"__metadata__": None, "x": entry}).encode()
    write("x.safetensors", struct.pack("<Q", len(header)) + header + b"\3\4")
    tensors, meta = load_safetensors("x.safetensors")
    assert (tensors["x"].tolist(), meta, read_header("x.safetensors")[1]) == ([3, 4], {}, {})


def test_loading_a_directorys_counts_by_themselves_checks_them():
    TextLM.train(["a b"], 2).save("m")
    data = Path("m/model.safetensors").read_bytes()
    assert NGramLM.load("m/model.safetensors").vocab_size == 4
    first_count = 8 + int.from_bytes(data[:8], "little")
    Path("m/model.safetensors").write_bytes(data[:first_count] + b"\7" + data[first_count + 1 :])
    with pytest.raises(ValueError, match=r"model\.safetensors: it fails its checksum"):
        NGramLM.load("m/model.safetensors")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "model.words.txt"])
def test_saving_a_model_of_ids_replaces_no_file_of_a_directory(name, tinyllm, fitted):
    TextLM.train(["a b"], 2).save("mine")
    before = tinyllm.files("mine")
    with pytest.raises(ValueError, match="part of a model directory"):
        fitted([[0, 1]], 2).save(f"mine/{name}")
    assert tinyllm.files("mine") == before
