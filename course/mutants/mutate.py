"""Grade the tests with mutmut: the share of small changes to the source that make them fail.

    python mutate.py graded core    run these jobs, each on a copy under .mutants/

To see what survived, run `mutmut results` or `mutmut show NAME` in .mutants/JOB/python.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Job(NamedTuple):
    tests: list[str]
    sources: list[str]
    floor: float


ALL_TESTS = ["l2-1-ngram", "core", "text"]
BEHIND_NGRAM = [
    *("lm/ngram.py", "lm/kneser_ney.py", "lm/counts.py", "lm/tables.py", "lm/trie.py"),
    *("lm/index.py", "lm/successors.py", "lm/model_file.py", "symbols.py", "parallel.py"),
    *("lm/explain.py", "layout.py", "memory.py", "count/*", "io/*", "info/*", "prob/*"),
]
JOBS = {
    "graded": Job(["l2-1-ngram"], ["lm/ngram.py", "lm/kneser_ney.py"], 0.70),
    "core": Job(ALL_TESTS, BEHIND_NGRAM, 0.90),
    "library": Job(
        ALL_TESTS, [*BEHIND_NGRAM, "lm/*", "text/*", "arpa/*", "infer/*", "extras.py"], 0.85
    ),
}


def score(name: str, job: Job) -> float:
    copy = ROOT / ".mutants" / name
    shutil.rmtree(copy, ignore_errors=True)  # mutmut's cache does not notice every change
    work = copy / "python"
    for part in "tinyllm", *(f"tests/{folder}" for folder in job.tests):
        shutil.copytree(ROOT / "python" / part, work / part, ignore=lambda *_: ["__pycache__"])
    (work / "setup.cfg").write_text(
        "[mutmut]\nsource_paths = tinyllm\npytest_add_cli_args_test_selection = tests\n"
        "mutants_dir = ../mutants\ntimeout_multiplier = 3\nonly_mutate =\n"
        + "".join(f"    tinyllm/{pattern}\n" for pattern in job.sources)
    )
    with open(copy / "log", "wb") as log:
        for command in "run", "export-cicd-stats":
            mutmut = [sys.executable, "-m", "mutmut", command]
            if subprocess.run(mutmut, cwd=work, stdout=log, stderr=log).returncode:
                sys.exit(f"mutmut {command} failed: see {log.name}")
    stats = json.loads((copy / "mutants/mutmut-cicd-stats.json").read_text())
    caught, total = stats["killed"] + stats["timeout"], stats["total"]
    print(f"{name}: {caught / total:.3f} ({caught} of {total} caught; the floor is {job.floor})")
    return caught / total


if __name__ == "__main__":
    passed = [score(name, JOBS[name]) >= JOBS[name].floor for name in sys.argv[1:]]
    sys.exit(0 if passed and all(passed) else 1)
