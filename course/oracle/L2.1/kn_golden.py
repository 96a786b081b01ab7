"""Interpolated Kneser-Ney in exact fractions: the source of the tests' expected values.

It follows the definitions word for word and shares no code with the library.

    python kn_golden.py          rewrite course/fixtures/L2.1/kn_golden.json
    python kn_golden.py --check  fail if that file is out of date
"""

import json
import sys
from collections import Counter, defaultdict
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[2] / "fixtures" / "L2.1"
BOS = -1
Gram = tuple[int, ...]


class ExactKneserNey:
    def __init__(self, sequences: list[list[int]], n: int, discount: float | str, size: int):
        self.n, self.size = n, size
        self.raw: Counter[Gram] = Counter()
        for sequence in sequences:
            padded = (BOS, *sequence)
            for last in range(1, len(padded)):
                for first in range(max(0, last - n + 1), last + 1):
                    self.raw[padded[first : last + 1]] += 1

        before = defaultdict(set)
        for gram in self.raw:
            before[gram[1:]].add(gram[0])
        self.adjusted = {
            gram: count if len(gram) == n or gram[0] == BOS else len(before[gram])
            for gram, count in self.raw.items()
        }
        self.after: dict[Gram, dict[int, int]] = {}
        for gram, count in self.adjusted.items():
            self.after.setdefault(gram[:-1], {})[gram[-1]] = count
        self.discounts = {
            k: self.modified(k) if discount == "modified" else [Fraction(discount)] * 3
            for k in range(1, n + 1)
        }

    def modified(self, k: int) -> list[Fraction]:
        n = Counter(count for gram, count in self.adjusted.items() if len(gram) == k)
        if n[1] and n[2] and n[3] and n[4]:
            y = Fraction(n[1], n[1] + 2 * n[2])
            d = [1 - 2 * y * n[2] / n[1], 2 - 3 * y * n[3] / n[2], 3 - 4 * y * n[4] / n[3]]
            if 0 < d[0] <= 1 and 0 < d[1] <= 2 and 0 < d[2] <= 3:
                return d
        return [Fraction(1, 2), Fraction(1), Fraction(3, 2)]

    def interpolated(self, history: Gram, token: int) -> Fraction:
        lower = self.interpolated(history[1:], token) if history else Fraction(1, self.size)
        if history not in self.after:
            return lower
        counts = self.after[history]
        d = [Fraction(0), *self.discounts[len(history) + 1]]
        total = sum(counts.values())
        gamma = sum(d[min(count, 3)] for count in counts.values()) / Fraction(total)
        count = counts.get(token, 0)
        return (count - d[min(count, 3)]) / total + gamma * lower

    def prob(self, context: list[int], token: int) -> Fraction:
        if len(context) < self.n - 1:
            return self.interpolated((BOS, *context), token)
        return self.interpolated(tuple(context[len(context) - self.n + 1 :]), token)

    def perplexity(self, ids: list[int]) -> float:
        probs = [self.prob(ids[:t], token) for t, token in enumerate(ids)]
        # Decimal logs are correctly rounded, so every platform writes the same digits.
        with localcontext() as context:
            context.prec = 50
            nats = sum((Decimal(p.denominator) / p.numerator).ln() for p in probs)
            return float((nats / Decimal(len(ids))).exp())


def summary(model: ExactKneserNey, discount: float | str) -> dict[str, object]:
    discounts = [[str(d) for d in triple] for triple in model.discounts.values()]
    return {"n": model.n, "discount": discount, "discounts": discounts}


def hand_case(n: int, discount: float | str) -> dict[str, object]:
    sequences = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]
    model = ExactKneserNey(sequences, n, discount, 3)
    contexts = [list(c) for length in range(n) for c in product(range(3), repeat=length)]
    rows = [{"context": c, "p": [str(model.prob(c, w)) for w in range(3)]} for c in contexts]
    return summary(model, discount) | {"sequences": sequences, "rows": rows}


def byte_case(n: int, discount: float | str) -> dict[str, object]:
    """Each line of the corpus is a sequence of bytes, and the last five are held out."""
    lines = [list(line) for line in (FIXTURES / "corpus.txt").read_bytes().splitlines()]
    model = ExactKneserNey(lines[:-5], n, discount, 256)
    return summary(model, discount) | {
        "perplexities": [model.perplexity(line) for line in lines[-5:]],
        "after_the": {chr(w): str(model.prob(list(b"the "), w)) for w in b"abfglswz T#"},
    }


def main(arguments: list[str]) -> int:
    golden = {
        "hand": [hand_case(2, 0.5), hand_case(3, "modified")],
        "bytes": [byte_case(n, d) for n in (1, 2, 3, 4) for d in ("modified", 0.75)],
    }
    path, data = FIXTURES / "kn_golden.json", (json.dumps(golden, indent=1) + "\n").encode()
    if arguments != ["--check"]:
        path.write_bytes(data)
    elif path.read_bytes() != data:
        print(f"{path} is out of date: run kn_golden.py", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
