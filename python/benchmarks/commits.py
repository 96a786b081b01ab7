"""Time this checkout against an earlier commit, turn by turn, since separate runs vary by a fifth.

Each commit's code runs the benchmark in a process of its own. Before every timed run, the process
waits for a line on its standard input. After it, the process reports the time as a line of JSON.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from operator import truediv
from pathlib import Path

from measure import Ran, Table, duration, settled

ROOT = Path(__file__).resolve().parents[2]


class TakingTurns(Table):
    """The table of one of the two processes. The peers run once, only to check the answers."""

    def __init__(self, title: str, repeats: int) -> None:
        self.title, self.repeats = title, repeats

    def row(self, job: str, ours: Callable[[], Ran], *peers: Callable[[], Ran]) -> list[Ran]:
        for _ in range(self.repeats):
            _wait()
            ran = settled(ours)
            print(json.dumps([f"{self.title}: {job}", ran.seconds]), flush=True)
        _wait()
        return [ran, *(peer() for peer in peers)]

    def figures(self, job: str, *cells: str) -> None:
        """Only times are compared."""


def _wait() -> None:
    print("null", flush=True)
    if not sys.stdin.readline():
        sys.exit("the comparison has ended")


def _take_turn(process: subprocess.Popen[str], times: dict[str, list[float]]) -> bool:
    """Let the process run until it waits again. Returns whether it has more to do."""
    print(file=process.stdin, flush=True)
    for line in process.stdout:
        if (timed := json.loads(line)) is None:
            return True
        times[timed[0]].append(timed[1])
    if process.wait():
        sys.exit("the benchmark failed")
    return False


def compare(commit: str, arguments: list[str], repeats: int) -> None:
    """Print the median time of each row for both commits. `arguments` are those of `bench.py`."""
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", commit, "python/tinyllm"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        compileall.compile_dir(earlier, quiet=1)
        command = [sys.executable, Path(__file__).with_name("bench.py"), *arguments, "--in-turn"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [
            subprocess.Popen(command, env=os.environ | {"PYTHONPATH": f"{tree}/python"}, **pipes)
            for tree in (earlier, ROOT)
        ]
        for process in processes:
            process.stdout.readline()  # it is ready for its first turn
        before, now = defaultdict(list), defaultdict(list)
        print(f"| Job | {commit} | This checkout | Change |\n|---|---|---|---|")
        turns = list(zip(processes, [before, now]))
        while all([_take_turn(*turn) for turn in turns]):  # noqa: C419 (both must have their turn)
            turns.reverse()  # so that neither always runs in the other's wake
            for job in [job for job, times in now.items() if len(times) == repeats]:
                old, new = before.pop(job), now.pop(job)
                change = statistics.median(map(truediv, new, old)) - 1  # of neighbouring runs
                medians = " | ".join(duration(statistics.median(times)) for times in (old, new))
                print(
                    f"| {job} | {medians} | {change:+.1%} |",
                    flush=True,
                )
