import math

import numpy as np


def perplexity(nll_sum, n_tokens):
    if n_tokens <= 0 or not nll_sum >= 0:
        raise ValueError("there is nothing to average")
    return math.exp(nll_sum / n_tokens) if nll_sum < 709 * n_tokens else math.inf


class NLLAccumulator:
    def __init__(self):
        self.__values, self.__bytes = [], 0

    def add(self, nll, mask=None, n_bytes=0):
        values = np.asarray(nll, float)
        counted = values.ravel() if mask is None else values[np.asarray(mask, bool)]
        if not (counted >= 0).all():
            raise ValueError("an NLL is negative")
        self.__values += counted.tolist()
        self.__bytes += n_bytes

    def merge(self, other):
        self.add(other.__values, n_bytes=other.__bytes)

    def result(self):
        nats, tokens = math.fsum(self.__values), float(len(self.__values))
        ppl, bits = perplexity(nats, tokens), nats / math.log(2)
        return {
            "nll_sum": nats,
            "n_tokens": tokens,
            "n_bytes": float(self.__bytes),
            "nll_mean": nats / tokens,
            "ppl": ppl,
            "bits_per_token": bits / tokens,
            "bpb": bits / self.__bytes if self.__bytes else math.nan,
        }
