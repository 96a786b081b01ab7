"""Grade the module as the course does, and print a report card."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Check(NamedTuple):
    name: str
    command: str  # the arguments of `python`
    meaning: str  # what passing means. "{}" stands for the last line that the command prints.


CHECKS = [
    Check(
        "contract",
        "-m mypy.stubtest tinyllm.lm.ngram --ignore-missing-stub",
        "NGramLM has the names and signatures that the course fixes",
    ),
    Check(
        "answer key",
        "course/oracle/L2.1/kn_golden.py --check",
        "the golden values, which the tests expect, are up to date",
    ),
    Check("graded tests", "-m pytest -qx --tb=line python/tests/l2-1-ngram", "{}"),
    Check("pitfalls", "course/mutants/plant.py", "{}"),
    Check("mutation", "course/mutants/mutate.py graded", "{}"),
]


def passes(check: Check) -> bool:
    print(f"  {check.name:15}", end="", flush=True)
    done = subprocess.run(
        [sys.executable, *check.command.split()],
        cwd=ROOT,
        env=os.environ | {"MYPYPATH": "course/contracts/py"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    lines = done.stdout.splitlines() or [""]
    if done.returncode:
        print("FAIL", *lines[-14:], sep="\n      ")
    else:
        print("pass ", check.meaning.format(lines[-1].removeprefix("graded: ")))
    return not done.returncode


def main() -> int:
    print("Report card for module L2.1. The last line takes a few minutes.\n")
    if all(map(passes, CHECKS)):  # a failure ends it, since each check relies on those before
        print("\nPassed. A mutant is a copy of the module with one small change, such as + for -.")
        print("It is caught if a graded test fails. The course asks for a score of 0.70.")
        return 0
    print("\nNot passed. Mend that, and grade again.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
