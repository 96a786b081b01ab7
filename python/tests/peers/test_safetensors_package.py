import numpy as np
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.lm.ngram import NGramLM


def test_each_reads_the_other(tmp_path):
    tensors = {
        code: np.arange(6, dtype=code).reshape(2, 3) for code in ("u1", "i1", "f2", "i4", "f4")
    }
    save_file(tensors, "theirs", {"k": "é"})
    save_safetensors("ours", tensors, {"k": "é"})
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    for loaded in load_file("ours"), load_safetensors("theirs")[0]:
        for name, tensor in tensors.items():
            assert_array_equal(loaded[name], tensor, strict=True)


def test_a_model_survives_the_package():
    lm = NGramLM(11)
    lm.fit([b"abracada"])
    lm.save("ours")
    with safe_open("ours", "numpy") as file:
        save_file(load_file("ours"), "theirs", file.metadata())
    assert_array_equal(NGramLM.load("theirs").nll(b"cadabra"), lm.nll(b"cadabra"))
