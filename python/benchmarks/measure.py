"""Time commands and calls, and print the rows of a table."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# A child's peak memory starts at its parent's, so a small process launches the command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
cpu = usage.ru_utime + usage.ru_stime
print("\\n", time.perf_counter() - start, usage.ru_maxrss, cpu, file=sys.stderr)
sys.exit(status != 0)
"""


class Ran(NamedTuple):
    seconds: float
    megabytes: float
    answer: Any
    cpu_seconds: float = 0

    def __add__(self, later: Any) -> Ran:
        """One after the other."""
        peak, cpu = max(self.megabytes, later.megabytes), self.cpu_seconds + later.cpu_seconds
        return Ran(self.seconds + later.seconds, peak, later.answer, cpu)


def command(*arguments: object, stdin: str = "/dev/null") -> Ran:
    with open(stdin, "rb") as source:
        launch = [sys.executable, "-S", "-c", LAUNCHER, *map(str, arguments)]
        done = subprocess.run(launch, stdin=source, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stderr[-2000:]}")
    seconds, peak, cpu = map(float, done.stderr.split()[-3:])
    return Ran(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, done.stdout, cpu)


def tinyllm(arguments: str) -> Ran:
    ran = command(sys.executable, "-m", "tinyllm", *arguments.split())
    return ran._replace(answer=json.loads(ran.answer.splitlines()[-1]))


def call(function: Callable[[], Any], per: float = 1) -> Ran:
    start = time.perf_counter()
    answer = function()
    return Ran((time.perf_counter() - start) / per, 0, answer)


def agree(what: str, ours: float, theirs: float, tolerance: float) -> None:
    if not math.isclose(ours, theirs, rel_tol=tolerance):
        sys.exit(f"{what}: we say {ours}, but the peer says {theirs}")


def duration(seconds: float) -> str:
    unit, scale = next(u for u in (("s", 1), ("ms", 1e3), ("µs", 1e6)) if seconds * u[1] >= 0.1)
    return f"{seconds * scale:.3g} {unit}"


def settled(side: Callable[[], Ran]) -> Ran:
    os.sync()  # so that neither side pays for writing the other's files
    return side()


class Table:
    def __init__(self, title: str, repeats: int, last: str = "Speed-up") -> None:
        self.repeats = repeats
        self.ratios: dict[str, float] = {}
        print(f"\n### {title}\n\n| Job | Ours | Peer | {last} |\n|---|---|---|---|", flush=True)

    def row(self, job: str, *sides: Callable[[], Ran]) -> list[Ran]:
        """Run our side and the peer's, if any, in turn. Print and return their medians."""
        rounds = [[settled(side) for side in sides] for _ in range(self.repeats)]
        medians = [
            Ran(*(statistics.median(ran[i] for ran in runs) for i in (0, 1)), *runs[-1][2:])
            for runs in zip(*rounds)
        ]
        cells = [
            duration(ran.seconds) + (f", {ran.megabytes:,.0f} MB" if ran.megabytes else "")
            for ran in medians
        ]
        if len(medians) == 2:
            self.ratios[job] = ratio = medians[1].seconds / medians[0].seconds
            cells.append(
                f"{ratio:,.0f}x"
                if ratio >= 100
                else f"{ratio:.2g}x"
                if ratio < 1
                else f"{ratio:.1f}x"
            )
        self.figures(job, *cells)
        return medians

    def figures(self, job: str, *cells: str) -> None:
        print("|", " | ".join([job, *cells, "", ""][:4]), "|", flush=True)


def write_lines(path: str, lines: list[str]) -> None:
    Path(path).write_text("".join(line + "\n" for line in lines), encoding="utf-8")
