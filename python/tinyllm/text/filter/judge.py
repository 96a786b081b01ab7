"""The filter's `Rules`, its verdict on each document of a batch, and the fields that record it."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats
from tinyllm.files import parquet
from tinyllm.files.records import Records, Text
from tinyllm.text.filter.gained import Gained, documents_with
from tinyllm.text.model import TextLM
from tinyllm.text.scoring import Scores
from tinyllm.text.tokenizer.base import Batch, Tokenizer, refuse_differences
from tinyllm.text.tokenizer.subwords import Pieces, Subwords, printed_length, unknown_characters

MAX_OOV = 0.5  # the default of `Rules.max_oov`
VERDICTS = "kept", "out_of_range", "unknown", "empty", "malformed"


@dataclass(frozen=True)
class Rules:
    """Which documents `filter_corpus` keeps, and how it labels them.

    - `max_ppl`, `min_ppl`: inclusive limits on a document's perplexity.
    - `max_oov`: the largest share of a document that may be unknown words. It is 0.5 by default.
    - `keep`: keep at most this share of all documents, those of the lowest rank. A document's rank
      is its perplexity, unless `minus` is given.
    - `minus`: a general model, or its path. The rank is then the model's cross-entropy minus this
      one's, in nats for each token.
    - `buckets`: label the kept documents "head", "middle" or "tail", by thirds of their ranks.
    - `cutoffs`: label them by these instead, the highest ranks of the head and of the middle.
    - `prefix`: what to put before the names of the fields that records gain.

    Without `max_ppl`, `min_ppl`, `max_oov` or `keep`, documents are scored but none is rejected.
    """

    max_ppl: float | None = None
    min_ppl: float | None = None
    max_oov: float | None = None
    buckets: bool = False
    cutoffs: tuple[float, float] | None = None
    prefix: str = ""
    keep: float | None = None
    minus: Any = None

    def __post_init__(self) -> None:
        low, high = self.ppl_range
        if not low <= high:
            raise ValueError(f"no perplexity is from {low} to {high}")
        if self.max_oov is not None and not 0 <= self.max_oov <= 1:
            raise ValueError(f"`max_oov=` is a share from 0 to 1, but it is {self.max_oov}")
        if self.keep is not None and not 0 < self.keep <= 1:
            raise ValueError(f"`keep=` is a share above 0 and up to 1, but it is {self.keep}")
        if self.cutoffs is not None:
            object.__setattr__(self, "cutoffs", tuple(self.cutoffs))  # a list could be changed
            if len(self.cutoffs) != 2 or not self.cutoffs[0] <= self.cutoffs[1]:
                raise ValueError(f"the cut-offs must be two ascending numbers, not {self.cutoffs}")

    @property
    def ppl_range(self) -> tuple[float, float]:
        """The lowest and highest perplexity that pass: 0 and inf where no limit is given."""
        return self.min_ppl or 0.0, math.inf if self.max_ppl is None else self.max_ppl

    @property
    def labels(self) -> bool:
        """Whether kept documents are labelled with a bucket."""
        return self.buckets or bool(self.cutoffs)

    @property
    def rejects(self) -> bool:
        """Whether any rule is given that can reject a document."""
        return any(x is not None for x in (self.max_ppl, self.min_ppl, self.max_oov, self.keep))

    def gained(self, *, kept: bool) -> Gained:
        """The fields that a `kept` record gains, or a rejected one, each with the prefix."""
        types = {"ppl": "float64", "oov": "int64"}
        if self.minus is not None:
            types["diff"] = "float64"
        if self.labels and kept:
            types["bucket"] = "string"
        named = {self.prefix + name: kind for name, kind in types.items()}
        return Gained(named, "rename ours with `prefix=`")


class Judged(NamedTuple):
    """A batch once it is judged. It holds rejected documents only if they are to be written."""

    documents: bytes | parquet.Rows  # lines of text, or rows
    ranks: Floats  # lower is better: NaN if rejected, and inf if at fault where no rule rejects
    counts: Counter[str]  # how many documents have each verdict


class Judge:
    """Scores batches of documents with a model, less a `general` one if given, and judges them."""

    def __init__(self, model: TextLM, general: TextLM | None = None) -> None:
        self.model = model
        self._general = general
        if general is None:
            return
        named = (
            ("the model", _tokenization(model.tokenizer)),
            ("`minus=`", _tokenization(general.tokenizer)),
        )
        refuse_differences("subtract cross-entropies", *named)
        # A small model finds an unknown word likelier than a large one finds a rare word. Unless
        # that is evened out, the documents with the strangest words seem the closest to the domain.
        self._unknown_surcharge = max(_unknown_word_nll(general) - _unknown_word_nll(model), 0)
        # One <unk> among subwords can cover many characters. Each further one costs ln M.
        ratio = general.unknown_words.class_size / model.unknown_words.class_size
        self._character_surcharge = max(math.log(ratio), 0)

    def __call__(
        self, rules: Rules, as_json: bool, with_rejected: bool, records: Records
    ) -> Judged:
        scored = self.model.scored(records.texts)
        scores = scored.scores()
        ranks = ppl = scores.ppl
        fields: list[Any] = [ppl, scores.oov]
        if self._general is not None:
            ranks = self._differences(self._general, scored.batch, scores, records.texts)
            fields.append(ranks)
        unknown = _unknown_shares(self.model.tokenizer, records.texts, scored.batch, scores)
        verdicts = _verdicts(rules, scores, unknown, records.texts)
        ranks = np.where(verdicts == 0, ranks, math.inf)
        if not rules.rejects:
            verdicts[:] = 0
        verdicts[list(records.malformed)] = VERDICTS.index("malformed")
        ranks[verdicts != 0] = math.nan
        wanted = (verdicts == 0) | with_rejected
        values = [column[wanted] for column in fields]
        documents = documents_with(records, wanted, as_json, rules.gained(kept=True), values)
        counts = Counter(dict(zip(VERDICTS, np.bincount(verdicts).tolist())))
        return Judged(documents, ranks[wanted], counts)

    def _differences(self, general: TextLM, batch: Batch, own: Scores, texts: list[Text]) -> Floats:
        """The model's cross-entropy minus the general one's, in nats (Moore and Lewis, 2010)."""
        other = general.scored(texts).scores()
        ours = own.nll + self._unknown_surcharge * own.oov
        if (tokenizer := self.model.tokenizer).cuts_words:
            characters = tokenizer.unknown(tokenizer.documents(texts), batch.symbols)
            ours += self._character_surcharge * (
                np.add.reduceat(characters, batch.firsts) - own.oov
            )
        theirs = other.nll
        found = np.full(len(ours), math.inf)
        usable = (own.tokens > 0) & (ours + theirs < math.inf)
        found[usable] = ours[usable] / own.tokens[usable] - theirs[usable] / other.tokens[usable]
        return found


def _tokenization(tokenizer: Tokenizer) -> dict[str, object]:
    """What two models must share to be subtracted. Which toolkit made them does not matter."""
    if not isinstance(tokenizer, Subwords | Pieces):
        return {"clean function": tokenizer.user_clean, **tokenizer.identity()}
    options = replace(tokenizer.options, lines=False, whole_files=False)
    return {
        "clean function": tokenizer.user_clean,
        "tokenizer": options.described("subwords"),
        "tokenizer's checksum": tokenizer.checksum(),
    }


def _unknown_word_nll(model: TextLM) -> float:
    """The NLL of one unknown word at order 1."""
    unk = model.tokenizer.unk
    if unk is None:
        return 0.0
    return -math.log(max(model.tables.prob((), unk) / model.unknown_words.class_size, 1e-100))


def _unknown_shares(
    tokenizer: Tokenizer, texts: list[Text], batch: Batch, scores: Scores
) -> Floats:
    """How much of each text is unknown: of its words, or under subwords, of its characters.

    One unknown subword can stand for a whole page in another script.
    """
    shares: Floats = scores.oov / np.maximum(scores.words, 1)
    if tokenizer.cuts_words:
        stops = [*batch.firsts[1:], len(batch.symbols)]
        for i in scores.oov.nonzero()[0].tolist():
            text, symbols = tokenizer.document(texts[i]), batch.symbols[batch.firsts[i] : stops[i]]
            length = printed_length(tokenizer.clean(text))
            shares[i] = unknown_characters(tokenizer, text, symbols) / max(length, 1)
    return shares.clip(max=1)


def _verdicts(rules: Rules, scores: Scores, unknown: Floats, texts: list[Text]) -> Any:
    """Each document's verdict, as a position in VERDICTS."""
    ppl = scores.ppl
    low, high = rules.ppl_range
    max_oov = MAX_OOV if rules.max_oov is None else rules.max_oov
    blank = np.array([text.isspace() for text in texts])
    verdicts = np.zeros(len(ppl), np.int64)  # each fault below is graver than the one before
    verdicts[~((low <= ppl) & (ppl <= high) & (ppl < math.inf))] = VERDICTS.index("out_of_range")
    verdicts[unknown > max_oov] = VERDICTS.index("unknown")
    verdicts[blank | (scores.words == 0)] = VERDICTS.index("empty")
    return verdicts
