import random

import numpy as np
from huggingface_hub import hf_hub_download
from tokengrams import InMemoryIndex
from tokenizers import Tokenizer

from tinyllm.text import Corpus, PhraseIndex


def test_answers_equal_tokengrams(train, held_out, monkeypatch):
    monkeypatch.setattr("tinyllm.text.phrases.building.MAX_CODES", 9000)
    path = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    gpt2 = Tokenizer.from_file(path)
    ids, other = (gpt2.encode("\n".join(lines) + "\n").ids for lines in (train, held_out))
    ours = PhraseIndex.build(Corpus("train.txt"), "i", path, whole_files=True)
    theirs = InMemoryIndex(ids)
    assert ours.tokens == len(ids) and ours.n_parts > 2
    assert ours.count(" of the") == theirs.count(gpt2.encode(" of the").ids) > 0
    rng = random.Random(0)
    for _ in range(400):
        source = rng.choice([ids, other])
        phrase = source[rng.randrange(len(source)) :][: rng.choice([1, 2, 4, 40])]
        assert ours.count(phrase) == theirs.count(phrase)
        counts = np.array(theirs.count_next(phrase))
        found = {token: n for token, n in ours.following(phrase, 99_999) if token is not None}
        assert found == {token: counts[token] for token in counts.nonzero()[0].tolist()}
    starts = [i for i in range(len(other) - 12) if theirs.count(other[i : i + 13])]
    assert ours.overlap([other]).covered == [len({i + j for i in starts for j in range(13)})]
