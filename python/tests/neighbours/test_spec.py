import random
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinyllm.infer.spec import NGramDraft, PromptLookupDraft
from tinyllm.text import TextLM

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


def test_the_ngram_draft(fitted):
    draft = NGramDraft(fitted(HAND, 2, 0.5))
    assert draft.propose([], 4, None) == ([0, 1, 2, 0], None)
    uniforms = iter([0.34, 0.39, 0.74, 0.5])
    context, rng = [2, 2, 1], SimpleNamespace(uniform=lambda: next(uniforms))
    ids, probs = draft.propose(context, 3, rng)
    after_b, after_c = [1 / 3, 1 / 18, 11 / 18], [3 / 4, 1 / 12, 1 / 6]
    assert (ids, list(uniforms), context) == ([1, 2, 0], [0.5], [2, 2, 1])
    assert {type(token) for token in ids} == {int}
    assert_allclose(probs, [after_b, after_b, after_c], rtol=1e-15)
    assert draft.propose(np.uint16([1]), 0, rng) == draft.propose([1], -1, rng) == ([], None)
    assert NGramDraft(fitted([[1, 2]], 1)).propose([2], 2, None)[0] == [1, 1]
    trigram = NGramDraft(fitted([[0, 1, 2, 3, 1, 4, 0, 1, 2]], 3))
    assert trigram.propose([0, 0, 3, 1], 4, None)[0] == [4, 0, 1, 2]


@pytest.mark.parametrize(("longest", "shortest"), [(3, 1), (1, 1), (4, 2), (3, 3)])
def test_prompt_lookup_is_its_definition(longest, shortest):
    def by_definition(ctx, k):
        for m in range(longest, shortest - 1, -1):
            for start in range(len(ctx) - m - 1, -1, -1):
                if ctx[start : start + m] == ctx[-m:]:
                    return ctx[start + m :][:k]
        return []

    rng, draft = random.Random(0), PromptLookupDraft(longest, shortest)
    for _ in range(200):
        ctx, k = rng.choices(range(3), k=rng.randrange(14)), rng.randrange(5)
        assert draft.propose(ctx, k, None) == (by_definition(ctx, k), None)
        assert draft.propose(np.uint8(ctx), k, None)[0] == by_definition(ctx, k)


def test_drafts_refuse(fitted):
    assert (PromptLookupDraft().max_ngram, PromptLookupDraft().min_ngram) == (3, 1)
    for name, call in [
        ("max_ngram", lambda: PromptLookupDraft(0)),
        ("min_ngram", lambda: PromptLookupDraft(1, 2)),
        ("min_ngram", lambda: PromptLookupDraft(1, 0)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} must be"):
            call()


def test_a_draft_of_a_text_model_shows_the_right_call():
    with pytest.raises(ValueError, match=r"\.lm\b"):
        NGramDraft(TextLM.train(["a"], 1))


@pytest.mark.parametrize("k", [0, -1])
def test_a_draft_of_no_tokens_is_empty(k, fitted):
    for draft in NGramDraft(fitted([[2, 3]], 2)), PromptLookupDraft():
        for rng in None, np.random.default_rng(0):
            ids, probs = draft.propose([2, 3, 2], k, rng)
            assert (ids, probs is None) == ([], True)


class Tensor:
    """As in torch, an item is a tensor too, and is no integer. On a GPU, numpy cannot read it."""

    def __init__(self, values):
        self._values = np.array(values)
        self.ndim = self._values.ndim

    def __len__(self):
        return len(self._values)

    def __getitem__(self, place):
        return Tensor(self._values[place])

    def __array__(self, *arguments, **how):
        raise TypeError("it is on another device")

    def tolist(self):
        return self._values.tolist()


def test_a_tensor_is_a_context(fitted):
    ngrams, lookup = NGramDraft(fitted(HAND, 2, 0.5)), PromptLookupDraft()
    assert ngrams.propose(Tensor([2, 0]), 2, None) == ([1, 2], None)
    assert lookup.propose(Tensor([2, 0, 1, 2]), 2, None) == ([0, 1], None)
    for draft in ngrams, lookup:
        for batch in Tensor([[2, 0, 2]]), np.array([[2, 0, 2]]):
            with pytest.raises(ValueError, match=r"2 dimensions.*ctx\[0\]"):
                draft.propose(batch, 2, None)
