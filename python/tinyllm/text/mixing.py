"""Mix models of text: join their vocabularies, learn the weights, and say how well it went."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import zip_longest
from numbers import Real
from typing import get_args

import numpy as np

from tinyllm.arrays.symbols import BREAK, START, UNK, predicted
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.memory import require_memory
from tinyllm.common.sums import exact_sum
from tinyllm.estimators.mixing import Method, likeliest_weights, mix
from tinyllm.estimators.tuning import NO_HELD_OUT, refuse_training_text
from tinyllm.estimators.union import Part
from tinyllm.files.errors import StrPath, blame
from tinyllm.text.corpus import Texts, paths_of
from tinyllm.text.loading import Loaded, LoadOptions, Mixture, Origin
from tinyllm.text.refining import held_out_symbols, refuse_reuse
from tinyllm.text.scoring import perplexity
from tinyllm.text.tokenizer.base import Tokenizer, refuse_differences

BYTES_PER_SCORE = 40  # of one held-out token by one part, while the weights are learned
WAY_OUT = ". For an ARPA or KenLM file, `tokenizer=` and its options say how to prepare text"


def _checked_choices(
    n_models: int, tune: Texts | None, weights: Iterable[float] | None, method: Method
) -> Floats | None:
    """The given weights, scaled to sum to 1, or None if they are to be learned."""
    if n_models < 2:
        raise ValueError(f"mixing takes two or more models, not {n_models}")
    if method not in get_args(Method):
        raise ValueError(f"the method must be linear or bayes, but it is {method!r}")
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
    given: Sequence[Loaded | StrPath],
    loading: LoadOptions,
    tune: Texts | None,
    given_weights: Iterable[float] | None,
    method: Method,
) -> Loaded:
    """The mixture of these models or paths. Without weights, it learns them from `tune`."""
    weights = _checked_choices(len(given), tune, given_weights, method)
    ways = loading.for_each(given)
    models = [x if isinstance(x, Loaded) else way.load(x) for x, way in zip(given, ways)]
    names = [f"model {i}" if isinstance(x, Loaded) else str(x) for i, x in enumerate(given, 1)]
    parts, joint = _joined(models, names)
    sizes = list(map(sum, zip_longest(*(part.tables.sizes for part in parts), fillvalue=0)))
    texts = [path for _, _, origin in models for path in origin.texts]
    if weights is not None:
        require_memory("mix", sizes, "the models'")
        tables = mix(parts, weights, joint.vocab_size, method)
        report = Mixture(method, weights.tolist())
    else:
        assert tune is not None
        refuse_reuse(tune, texts, "made from")
        texts += paths_of(tune)
        symbols = np.concatenate([[BREAK], *held_out_symbols(tune, joint)], dtype=np.int32)
        held_out = len(symbols) * (len(parts) + 1) * BYTES_PER_SCORE
        require_memory("mix", sizes, "the models'", held_out)
        tokens = (predicted(symbols, 1) & (symbols[1:] != joint.unk)).nonzero()[0] + 1
        nll = np.array(
            [_nll(part, name, joint, symbols)[tokens] for part, name in zip(parts, names)]
        )
        possible = (nll < math.inf).any(0)
        if not possible.any():
            raise ValueError(NO_HELD_OUT)
        tokens, nll = tokens[possible], nll[:, possible]
        weights = likeliest_weights(np.exp(-nll))
        tables = mix(parts, weights, joint.vocab_size, method)
        *of_parts, of_mixture = (
            perplexity(exact_sum(values), len(tokens))
            for values in (*nll, tables.nll_of_stream([symbols])[tokens])
        )
        report = Mixture(method, weights.tolist(), of_parts, of_mixture, len(tokens))
    files = [path for _, _, origin in models for path in origin.files]
    return Loaded(tables, joint, Origin(tuple(files), tuple(texts), mixture=report))


def _joined(models: Sequence[Loaded], names: Sequence[str]) -> tuple[list[Part], Tokenizer]:
    """The models as parts of a mixture, and a tokenizer with all their words."""
    joint, parts = copy(models[0].tokenizer), []  # a copy has a vocabulary of its own
    for (tables, tokenizer, _), name in zip(models, names):
        with blame(name):
            tables.listed_trie()
        refuse_differences(
            "mix", (names[0], _identity(joint)), (name, _identity(tokenizer)), WAY_OUT
        )
        new_ids = joint.absorb(tokenizer)
        parts.append(Part(tables, np.arange(tables.vocab_size) if new_ids is None else new_ids))
    return parts, joint


def _nll(part: Part, name: str, joint: Tokenizer, symbols: Ints) -> Floats:
    """A part's NLL of each symbol, once the part is extended to the joint vocabulary."""
    own_id = np.full(joint.vocab_size - BREAK, UNK, np.int32)
    own_id[part.ids] = np.arange(len(part.ids))
    own_id[[BREAK, START]] = BREAK, START
    own_symbols = own_id[symbols]
    refuse_training_text(part.tables, [own_symbols], joint.unk, name)
    nll = part.tables.nll_of_stream([own_symbols])
    nll[own_symbols == UNK] += math.log(joint.vocab_size - len(part.ids) + 1)
    return nll


def _identity(tokenizer: Tokenizer) -> dict[str, object]:
    """What models must share to be mixed."""
    return {"clean function": tokenizer.user_clean, **tokenizer.identity()}
