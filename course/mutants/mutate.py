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


BEHIND_NGRAM = [
    *("lm/ngram.py", "lm/kneser_ney.py", "io/*", "info/*", "prob/*"),
    *(f"arrays/{name}.py" for name in "accelerator counts estimation explain grams index".split()),
    *(f"arrays/{name}.py" for name in "finder levels runs scorer symbols tables trie".split()),
    *("arrays/windows.py", "files/checksums.py"),
    *("files/errors.py", "files/outputs.py", "files/safetensors.py", "files/tokens.py"),
    *("layout.py", "machine.py", "memory.py", "parallel.py", "sums.py"),
]
OTHERS = [
    *(
        f"lm/{name}.py"
        for name in "baselines mixing pruning sampling shrinking smoothers tuning".split()
    ),
    *(f"arrays/{name}.py" for name in "backoff union visits".split()),
    "extras.py",
    *(f"arrays/{name}.py" for name in "bits packed probing quantized rounded words".split()),
    *(
        f"files/{name}.py"
        for name in "compression fields folders inputs parts records sniff".split()
    ),
    *("text/*", "formats/*", "infer/*", "phrases/*", "shards/*", "kenlm.py"),
]
CORE_TESTS = [
    *("l2-1-ngram", "lm", "arrays", "neighbours", "test_machine.py"),
    *("files/test_outputs.py", "text/test_large.py", "text/test_states.py"),
]
# Each job takes the tests of its own modules. More tests could only raise its score, but every
# survivor would have to sit through them. For the same reason the slowest two are left out.
SLOW = "not test_damaged_inputs and not test_a_kill"
JOBS = {
    "graded": Job(["l2-1-ngram"], ["lm/ngram.py", "lm/kneser_ney.py"], 0.70),
    "core": Job(CORE_TESTS, BEHIND_NGRAM, 0.90),
    "others": Job(
        [
            *(f"lm/test_{name}.py" for name in "uses mixing shrinking tuning".split()),
            "neighbours/test_spec.py",
            "files",
            "phrases",
            "formats",
            "text",
            "cli",
        ],
        OTHERS,
        0.85,
    ),
}


def score(name: str, job: Job) -> float:
    copy = ROOT / ".mutants" / name
    shutil.rmtree(copy, ignore_errors=True)  # mutmut's cache does not notice every change
    work = copy / "python"
    for part in "tinyllm", "tests":
        shutil.copytree(ROOT / "python" / part, work / part, ignore=lambda *_: ["__pycache__"])
    settings = {
        "source_paths": ["tinyllm"],
        "only_mutate": [f"tinyllm/{pattern}" for pattern in job.sources],
        "pytest_add_cli_args_test_selection": [f"tests/{path}" for path in job.tests],
        "pytest_add_cli_args": ["--import-mode=importlib", "-k", SLOW],
        "mutants_dir": ["../mutants"],
        "timeout_multiplier": ["3"],
    }
    lines = [f"{key} = " + "\n    ".join(values) for key, values in settings.items()]
    (work / "setup.cfg").write_text("\n".join(["[mutmut]", *lines, ""]))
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
