import random
import runpy

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tinyllm.text import Corpus, PhraseIndex


@pytest.fixture
def tokengrams(course):
    """Run a job of the benchmark's `phrase_peers.py`, and return its answer."""
    phrase_peers = runpy.run_path(course.parent / "python/benchmarks/peers.py")["PhrasePeers"]
    with phrase_peers(*phrase_peers.TOKENGRAMS) as peers:
        yield lambda *job: peers.ask(*job)[1]


def test_answers_equal_tokengrams(tokengrams, train, held_out, monkeypatch):
    monkeypatch.setattr("tinyllm.text.phrases.building.MAX_CODES", 9000)
    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    gpt2 = Tokenizer.from_file(path)
    ids, other = (gpt2.encode("\n".join(lines) + "\n").ids for lines in (train, held_out))
    ours = PhraseIndex.build(Corpus("train.txt"), "i", path, whole_files=True)
    np.array(ids, "<u2").tofile("ids.raw")
    tokengrams("build_tokengrams", "ids.raw", 2**16)

    def count(phrase):
        return tokengrams("tokengrams_counts", [phrase])[0]

    assert ours.tokens == len(ids) and ours.n_parts > 2
    assert ours.count(" of the") == count(gpt2.encode(" of the").ids) > 0
    rng = random.Random(0)
    for _ in range(400):
        source = rng.choice([ids, other])
        phrase = source[rng.randrange(len(source)) :][: rng.choice([1, 2, 4, 40])]
        assert ours.count(phrase) == count(phrase)
        found = {token: n for token, n in ours.following(phrase, 99_999) if token is not None}
        assert found == dict(tokengrams("tokengrams_following", phrase))
    starts = [i for i in range(len(other) - 12) if count(other[i : i + 13])]
    assert ours.overlap([other]).covered == [len({i + j for i in starts for j in range(13)})]
