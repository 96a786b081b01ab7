"""Ask tokengrams and infini-gram, which have builds only for an older Python, in a process of that.

Each line of standard input is a job's name and its arguments, as JSON. Each line of output is the
seconds that the job took, and its answer. `peers.PhrasePeers` is the other end.
"""

import argparse
import json
import os
import sys
import time

from tokengrams import MemmapIndex


class Jobs:
    def build_tokengrams(self, path: str, vocab_size: int) -> None:
        self._tokengrams = MemmapIndex.build(path, f"{path}.table", vocab=vocab_size)

    def build_infini_gram(self, folder: str, eos: int) -> None:
        from infini_gram import indexing  # which only the benchmark installs
        from infini_gram.engine import InfiniGramEngine

        folder = os.path.abspath(folder)
        alone = {"worker_id": 0, "workers": 1, "shards": 1}
        limits = {"mem": 4, "cpus": os.cpu_count(), "ulimit": 1024}
        indexing.build_sa(
            argparse.Namespace(save_dir=folder, temp_dir=folder, token_width=2, **alone, **limits)
        )
        self._infini_gram = InfiniGramEngine(folder, eos)

    def tokengrams_counts(self, phrases: list[list[int]]) -> list[int]:
        return list(map(self._tokengrams.count, phrases))

    def tokengrams_following(self, phrase: list[int]) -> list[tuple[int, int]]:
        return [pair for pair in enumerate(self._tokengrams.count_next(phrase)) if pair[1]]

    def tokengrams_matched(self, lines: list[list[int]], length: int) -> int:
        """How many of the lines hold a phrase of this length that the index has."""
        windows = ([x[i : i + length] for i in range(len(x) - length + 1)] for x in lines)
        return sum(any(list(map(self._tokengrams.count, own))) for own in windows)

    def infini_gram_counts(self, phrases: list[list[int]]) -> list[int]:
        return [self._infini_gram.count(phrase)["count"] for phrase in phrases]

    def infini_gram_predictions(self, prompts: list[list[int]]) -> int:
        return len(list(map(self._infini_gram.infgram_ntd, prompts)))


def main() -> None:
    # Both peers print their progress, so the answers get a descriptor of their own.
    answers, jobs = os.fdopen(os.dup(1), "w"), Jobs()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    for name, *arguments in map(json.loads, sys.stdin):
        start = time.perf_counter()
        answer = getattr(jobs, name)(*arguments)
        print(json.dumps([time.perf_counter() - start, answer]), file=answers, flush=True)


if __name__ == "__main__":
    main()
