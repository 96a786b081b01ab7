"""Plant the chapter's 13 pitfalls one at a time, and check that the graded tests catch each.

A fault file names the pitfall, then the source file, then the text to take out (-) and put in (+).
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GRADED = ROOT / "python/tests/l2-1-ngram"


def failed_tests(source: Path) -> list[str]:
    """The first graded test that fails with this source, if any does."""
    run = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-qx", "--tb=no", "-pno:cacheprovider", GRADED],
        env={**os.environ, "PYTHONPATH": str(source), "COLUMNS": "300"},
        capture_output=True,
        text=True,
    )
    if run.returncode > 1:
        sys.exit(f"the tests did not run:\n{run.stdout}{run.stderr}")
    failures = [line for line in run.stdout.splitlines() if line.startswith("FAILED")]
    if any(crash in line for line in failures for crash in ("NameError", "AttributeError")):
        sys.exit(f"a fault no longer fits the code around it:\n{run.stdout}")
    return sorted({line.split("::")[1].split()[0].split("[")[0] for line in failures})


def caught(fault: Path, source: Path) -> bool:
    pitfall, name, *edits = fault.read_text().splitlines()
    path = source / "tinyllm" / name
    original = planted = path.read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        if planted.count(old[2:]) != 1:
            sys.exit(f"{fault.stem} can no longer be planted: {name} needs one {old[2:]!r}")
        planted = planted.replace(old[2:], new[2:])
    path.write_text(planted)
    failures = failed_tests(source)
    path.write_text(original)
    print(f"{fault.stem} {pitfall}\n    {', '.join(failures) or 'SURVIVED'}")
    return bool(failures)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder)
        shutil.copytree(
            ROOT / "python/tinyllm", source / "tinyllm", ignore=lambda *_: ["__pycache__"]
        )
        if failures := failed_tests(source):
            sys.exit(f"these fail with no fault planted: {failures}")
        faults = [ROOT / f"course/mutants/L2.1/s{number:02}.txt" for number in range(1, 14)]
        results = [caught(fault, source) for fault in faults]
    print(f"{sum(results)} of {len(results)} pitfalls caught")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
