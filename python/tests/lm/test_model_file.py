import numpy as np
import pytest

from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.lm.ngram import Estimate, NGramLM

META = {"tl_arch": "ngram", "n": "2", "discount": "0.5", "vocab_size": "3"}
BIGRAMS = [[-1, 0], [0, 1], [1, 2]]


def model_file(path, unigrams=([0], [1], [2]), bigrams=BIGRAMS, count=1, meta=(), **tensors):
    for k, grams in enumerate([unigrams, bigrams], 1):
        tensors.setdefault(f"order{k}.grams", np.array(grams, np.int32).reshape(-1, k))
        tensors.setdefault(f"order{k}.counts", np.full(len(grams), count, np.int32))
    present = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    save_safetensors(path, present, {**META, **dict(meta)})
    return path


def test_a_file_made_by_hand_is_the_one_we_write(storage, tmp_path, fitted, saved):
    assert model_file(tmp_path / "m").read_bytes() == saved(fitted([[0, 1, 2]], 2, 0.5))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ({"bigrams": [[-1, 0], [1, 2], [0, 1]]}, r"\[0, 1\] is repeated or out of order$"),
        ({"bigrams": [[-1, 0], *BIGRAMS]}, r"\[-1, 0\] is repeated"),
        ({"bigrams": [*BIGRAMS, [2, 3]]}, r"id 3, which is outside 0\.\.2$"),
        ({"bigrams": [[-2, 0], *BIGRAMS]}, "id -2, which is outside"),
        ({"bigrams": [*BIGRAMS, [2, -1]]}, "order 2 ends in <s>"),
        ({"unigrams": [[-1], [0], [1], [2]]}, "order 1 ends in <s>"),
        ({"count": 0}, "has a count below 1$"),
        ({"unigrams": [[0], [1]]}, r"\[1, 2\] lacks .*its suffix$"),
        (
            {"unigrams": [[1], [2]], "bigrams": BIGRAMS[1:]},
            "] lacks its prefix",
        ),
        ({"bigrams": BIGRAMS[:2]}, "gram neither begins with <s> nor ends a longer gram"),
        ({"unigrams": [], "bigrams": []}, "must hold a unigram"),
        ({"order2.counts": None}, r"needs I32 tensors order2.grams \[N, 2\]"),
        ({"order2.counts": np.ones(2, np.int32)}, "needs I32 tensors order2"),
        ({"order1.counts": np.ones(3, np.float32)}, "needs I32 tensors order1"),
        ({"order1.grams": np.ones((3, 2), np.int32)}, "needs I32 tensors order1"),
        ({"meta": {"n": "1"}}, "no tensor but those of orders 1 to 1"),
        ({"meta": {"n": "65"}}, "order n must be an integer from 1 to 64"),
        ({"meta": {"discount": "much"}}, "much"),
        ({"meta": {"vocab_size": "0"}}, "vocab_size must be"),
        ({"meta": {"tl_arch": "bigram"}}, "not an n-gram model.*'bigram'"),
        ({"meta": {"colour": "red"}}, "metadata is .*colour"),
    ],
)
def test_a_damaged_model_names_the_file_and_the_fault(damage, fault, storage, tmp_path):
    with pytest.raises(ValueError, match=f"bad.safetensors: .*{fault}"):
        NGramLM.load(model_file(tmp_path / "bad.safetensors", **damage))


def test_a_count_past_int32_is_refused_and_the_old_file_stays(storage, tmp_path, fitted):
    lm, path = fitted([[0, 1]], 1), tmp_path / "m"
    in_dicts = isinstance(lm._model, Estimate)
    raw, last = (lm._model.counts[1], (1,)) if in_dicts else (lm.counts.raw[1], -1)
    raw[last] = 2**31 - 1
    lm.save(path)
    raw[last] += 1
    with pytest.raises(ValueError, match="occurs 2147483648 times"):
        lm.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert load_safetensors(path)[0]["order1.counts"].tolist() == [1, 2**31 - 1]
    assert NGramLM.load(path).prob([], 0) == pytest.approx((0.5 + 2 / 2) / 2**31, rel=1e-13, abs=0)
