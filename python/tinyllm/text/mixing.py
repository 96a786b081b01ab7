"""Mix models of text: join their vocabularies, learn the weights, and say how well it went."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from copy import deepcopy
from numbers import Real
from typing import get_args

import numpy as np

from tinyllm.arrays.scorer import has_counted, nll_of_stream
from tinyllm.arrays.symbols import BREAK, predicted
from tinyllm.arrays.union import Part
from tinyllm.files.errors import blame
from tinyllm.lm.kneser_ney import START, Floats, Ints, Mask
from tinyllm.lm.mixing import Method, likeliest_weights, mix
from tinyllm.lm.tuning import NO_HELD_OUT
from tinyllm.sums import exact_sum
from tinyllm.text.corpus import Texts, paths_of
from tinyllm.text.held_out import held_out_symbols
from tinyllm.text.loading import Loaded, Mixture, Origin
from tinyllm.text.scoring import perplexity
from tinyllm.text.tokenizer import Tokenizer, refuse_differences

WAY_OUT = ". For an ARPA or KenLM file, `tokenizer=` and its options say how to prepare text"


def checked_choices(
    n_models: int, tune: Texts | None, weights: Iterable[float] | None, method: Method
) -> Floats | None:
    """The given weights, scaled to sum to 1. This is quick, so it can come before any loading."""
    if n_models < 2:
        raise ValueError(f"mixing takes two or more models, not {n_models}")
    if method not in get_args(Method):
        raise ValueError(f"the method must be bayes or linear, but it is {method!r}")
    if (tune is None) == (weights is None):
        raise ValueError("give either `tune=`, a text to learn the weights from, or `weights=`")
    if weights is None:
        return None
    given = list(weights) if isinstance(weights, Iterable) else []
    are_positive = all(isinstance(w, Real) and 0 < w < math.inf for w in given)
    if len(given) != n_models or not are_positive:
        raise ValueError(f"`weights=` needs {n_models} numbers above 0, not {weights!r:.60}")
    scaled = np.array(given, np.float64) / float(max(given))
    return scaled / math.fsum(scaled)


def mixed(
    models: Sequence[Loaded],
    names: Sequence[str],
    tune: Texts | None,
    weights: Floats | None,
    method: Method,
) -> Loaded:
    """Without `weights`, they are learned from `tune`."""
    parts, joint = _joined(models, names)
    texts = [path for _, _, origin in models for path in origin.texts]
    if weights is not None:
        lm = mix(parts, weights, joint.vocab_size, method)
        report = Mixture(method, weights.tolist())
    else:
        assert tune is not None
        texts += paths_of(tune)
        symbols = np.concatenate([[BREAK], *held_out_symbols(tune, joint)], dtype=np.int32)
        tokens = predicted(symbols, 1).nonzero()[0] + 1
        nll, known = map(np.array, zip(*(_scored(part, joint, symbols, tokens) for part in parts)))
        shared = known.all(0)
        # If only some have counted <unk>, they would gain weight just by knowing fewer words.
        usable = np.where(symbols[tokens] == joint.unk, shared, known.any(0))
        if not usable.any():
            raise ValueError(NO_HELD_OUT)
        weights = likeliest_weights(np.exp(-nll[:, usable]))
        lm = mix(parts, weights, joint.vocab_size, method)
        *of_parts, of_mixture = (
            perplexity(exact_sum(values[shared]), int(shared.sum()))
            for values in (*nll, nll_of_stream(lm.tables, [symbols])[tokens])
        )
        report = Mixture(method, weights.tolist(), of_parts, of_mixture, int(shared.sum()))
    files = [path for _, _, origin in models for path in origin.files]
    return lm, joint, Origin(tuple(files), tuple(texts), mixture=report)


def _joined(models: Sequence[Loaded], names: Sequence[str]) -> tuple[list[Part], Tokenizer]:
    joint, parts = deepcopy(models[0][1]), []
    for (lm, tokenizer, _), name in zip(models, names):
        with blame(name):
            lm.tables.listed_trie()
        refuse_differences(
            "mix", (names[0], joint.identity()), (name, tokenizer.identity()), WAY_OUT
        )
        new_ids = joint.absorb(tokenizer)
        parts.append(Part(lm.tables, np.arange(lm.vocab_size) if new_ids is None else new_ids))
    return parts, joint


def _scored(part: Part, joint: Tokenizer, symbols: Ints, tokens: Ints) -> tuple[Floats, Mask]:
    """A part's NLL of the symbols at the places `tokens`, and whether it knows each of them."""
    own_id = np.full(joint.vocab_size - BREAK, joint.unk or 0, np.int32)
    own_id[part.ids] = np.arange(len(part.ids))
    own_id[[BREAK, START]] = BREAK, START
    knows = np.zeros(joint.vocab_size, bool)
    knows[part.ids] = True
    nll = nll_of_stream(part.tables, [own_id[symbols]])[tokens]
    nll[~knows[symbols[tokens]]] = math.inf  # not its <unk>, or the mixture would not sum to 1
    if joint.unk is not None:
        knows[joint.unk] = has_counted(part.tables, joint.unk)
    return nll, knows[symbols[tokens]] & (nll < math.inf)
