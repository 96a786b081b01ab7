"""Each kind of model through each call that asks it, against KenLM's file of the same kind."""

import math
import sys
from functools import partial

import kenlm
from measure import Ran, Table, agree, call, command, tinyllm, write_lines
from models import Models, query

from tinyllm import kenlm as our_kenlm
from tinyllm.text import TextLM

# Our file, KenLM's, and how far their scores may differ. Each side rounds to 8 bits in its own way.
KINDS = {
    "exact": ("compiled", "k.bin", 1e-5),
    "8 bits": ("quantized", "k.trie", 0.01),
    "KenLM's probing file": ("k.bin", "k.bin", 1e-5),
    "KenLM's 8-bit trie": ("k.trie", "k.trie", 1e-5),
}
LN_10 = math.log(10)


class Sides:
    """One kind of model on both sides. Each method times one side, and answers in log10.

    A call for one word or sentence gets other lines each time, so that no cache has seen them.
    """

    def __init__(self, models: Models, ours: str, theirs: str, repeats: int) -> None:
        self.path, self.peer_path, self.test = models.path(ours), models.path(theirs), models.test
        self.model, self.peer = models.warmed(ours, theirs)
        self.stand_in = our_kenlm.Model(self.path)
        self.stand_in.score(" ".join(models.train[:: len(models.train) // 40_000 + 1]))
        count = max(len(self.test) // 2500, 1)
        shares = [self.test[first::count] for first in range(count)] * 4 * repeats
        self._unasked, self._asked = iter(shares), self.test

    def _new_lines(self) -> list[str]:
        self._asked = next(self._unasked)
        return self._asked

    def our_words(self) -> Ran:
        model, sentences = self.model, _as_words(self._new_lines())

        def walk() -> float:
            total = 0.0
            for words in sentences:
                state = model.start()
                for word in words:
                    logp, state = model.advance(state, word)
                    total += logp
            return total / LN_10

        return call(walk, sum(map(len, sentences)))

    def our_probs(self) -> Ran:
        model, sentences = self.model, _as_words(self._new_lines())
        grams = [(x[max(t - 4, 0) : t], word) for x in sentences for t, word in enumerate(x)]
        ran = call(lambda: [model.prob(context, word) for context, word in grams], len(grams))
        return ran._replace(answer=sum(map(math.log10, ran.answer)))

    def their_words(self) -> Ran:
        peer, sentences = self.peer, _as_words(self._asked)

        def walk() -> float:
            total, state, out = 0.0, kenlm.State(), kenlm.State()
            for words in sentences:
                peer.BeginSentenceWrite(state)
                for word in words:
                    total += peer.BaseScore(state, word, out)
                    state, out = out, state
            return total

        return call(walk, sum(map(len, sentences)))

    def our_logprobs(self) -> Ran:
        lines = self._new_lines()
        return call(lambda: sum(map(self.model.logprob, lines)) / LN_10, len(lines))

    def our_scores(self) -> Ran:
        lines = self._new_lines()
        return call(lambda: sum(map(self.stand_in.score, lines)), len(lines))

    def their_scores(self) -> Ran:
        lines = self._asked
        return call(lambda: sum(map(self.peer.score, lines)), len(lines))

    def our_batch(self) -> Ran:
        return call(lambda: self.model.scores(self.test).logprob.sum() / LN_10)

    def their_batch(self) -> Ran:
        return call(lambda: sum(map(self.peer.score, self.test)))

    def our_opening(self) -> Ran:
        return call(lambda: TextLM.load(self.path).logprob(self.test[0]) / LN_10)

    def their_opening(self) -> Ran:
        return call(lambda: kenlm.Model(self.peer_path).score(self.test[0]))

    def our_eval(self) -> Ran:
        ran = tinyllm(f"eval --model {self.path} --data test.txt")
        return ran._replace(answer=ran.answer["ppl"])

    def their_eval(self) -> Ran:
        ran = query(self.peer_path, "test.txt")
        return ran._replace(answer=ran.answer["ppl"])

    def our_predictions(self) -> Ran:
        prompts = [" ".join(line.split()[:5]) for line in self.test[:30]]
        return call(lambda: list(map(self.model.predict, prompts)), len(prompts))


CALLS = {
    "a word a call, `advance`": (Sides.our_words, Sides.their_words),
    "a word a call, `prob`": (Sides.our_probs, Sides.their_words),
    "a sentence a call, `logprob`": (Sides.our_logprobs, Sides.their_scores),
    "a sentence a call, `kenlm.Model.score`": (Sides.our_scores, Sides.their_scores),
    "a batch, `scores`": (Sides.our_batch, Sides.their_batch),
    "opening, and one line": (Sides.our_opening, Sides.their_opening),
    "`eval`": (Sides.our_eval, Sides.their_eval),
    "`predict`": (Sides.our_predictions,),
}


def _as_words(lines: list[str]) -> list[list[str]]:
    return [[*map(bytes.decode, line.encode().split()), "</s>"] for line in lines]


def calls(table: Table, models: Models) -> None:
    for kind, (ours, theirs, tolerance) in KINDS.items():
        sides = Sides(models, ours, theirs, table.repeats)
        for name, methods in CALLS.items():
            found = table.row(f"{kind}: {name}", *(partial(method, sides) for method in methods))
            if len(found) == 2 and "opening" not in name:  # rounding can move one line a long way
                agree(f"{kind}: {name}", found[0].answer, found[1].answer, tolerance)


def start_up(table: Table, models: Models) -> None:
    write_lines("few.txt", models.test[:20])
    tinyllm("lm train ngram --n 3 --tokenizer words --train few.txt --out few")
    for job, arguments in {
        "`eval`": "eval --model few --data few.txt",
        "`lm train`": "lm train ngram --n 3 --tokenizer words --train few.txt --out few",
    }.items():
        table.row(
            f"{job} of 20 lines, against importing numpy",
            partial(tinyllm, arguments),
            partial(command, sys.executable, "-c", "import numpy"),
        )
