"""Grade the tests with mutmut: the share of small changes to the source that make them fail.

    python mutate.py graded core    run these groups of jobs, each job on a copy under .mutants/

To see what survived, run `mutmut results` or `mutmut show NAME` in .mutants/JOB/python.
"""

import json
import os
import shutil
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Job(NamedTuple):
    """Both are lists of patterns with spaces between them, and without ".py"."""

    sources: str
    tests: str


# Each job takes the tests of its own modules. More tests could only raise its score, but every
# survivor would have to sit through them.
JOBS = {
    "graded": Job("lm/ngram lm/kneser_ney", "l2-1-ngram/test_ngram"),
    "ngram": Job(
        "lm/ngram lm/kneser_ney io/* info/* prob/* parallel common/arguments common/machine "
        "common/memory common/printing common/sums arrays/accelerator arrays/by_order "
        "arrays/counting arrays/counts arrays/estimation arrays/explain arrays/grams "
        "arrays/perfect_hash arrays/symbols arrays/tables arrays/trie "
        "files/checksums files/errors files/outputs files/safetensors files/tokens",
        "l2-1-ngram/test_* lm/* arrays/* neighbours/* common/* test_parallel test_kenlm_stand_in "
        "estimators/test_pruning_by_count estimators/test_tuning files/test_outputs "
        "files/test_shared_scratch ondisk/* text/test_training_and_merging text/test_states",
    ),
    "estimators": Job(
        "estimators/* lm/baselines lm/smoothers arrays/sampling infer/* text/mixing text/refining "
        "text/compare",
        "estimators/* lm/test_baselines lm/test_smoothers arrays/test_sampling "
        "neighbours/test_spec text/test_compare text/test_prediction formats/test_arpa",
    ),
    "phrases": Job("text/phrases/*", "text/phrases/*"),
    "ondisk": Job(
        "ondisk/* text/converting text/writing text/cluster_training",
        "ondisk/* estimators/test_mixing estimators/test_pruning_by_entropy estimators/test_tuning",
    ),
    "formats": Job(
        "formats/* files/folder_swap files/mapped_arrays text/foreign_models text/loading "
        "arrays/bits arrays/packed_trie arrays/probing_table arrays/rounding",
        "formats/* estimators/test_quantizing text/test_foreign_models",
    ),
    "extras": Job(
        "files/compression files/fields files/parquet files/records text/filter/* "
        "text/tokenizer/by_name text/tokenizer/segmenters text/tokenizer/subwords "
        "common/extras kenlm",
        "peers/test_parquet_and_zstd peers/test_sentencepiece peers/test_subwords "
        "peers/test_tokenizer_json peers/test_byte_fallback files/test_compression "
        "files/test_inputs files/test_records text/filter/* text/test_foreign_models "
        "text/test_unknown_words test_kenlm_stand_in text/tokenizer/* cli/test_commands",
    ),
    "text": Job(
        "text/* files/* arrays/lexicon",
        "text/test_* text/tokenizer/* text/filter/* files/* cli/test_commands "
        "estimators/test_mixing estimators/test_tuning formats/test_arpa_exchange",
    ),
}
# Each has its jobs, and the share of all their mutants that must be caught.
GROUPS = {
    "graded": (["graded"], 0.80),
    "core": (["ngram"], 0.90),
    "others": (["estimators", "phrases", "ondisk", "formats", "extras", "text"], 0.85),
}
# Slow tests, and those that run the code in another process, which sees no mutant.
LEFT_OUT = (
    "test_damaged_inputs test_streams test_a_load_during_a_save test_two_saves_at_once "
    "test_memory_does_not_grow_with_the_calls test_the_pieces_are_a_foreign_models_words[on_disk"
)
# pytest starts once for each mutant, so it does without what only helps a reader.
PYTEST_FLAGS = "--import-mode=importlib --assert=plain --disable-plugin-autoload"


def sources_of(name: str) -> list[str]:
    """A module that several jobs name belongs to the first, unless that is `graded`."""
    source = ROOT / "python/tinyllm"
    modules = [path.relative_to(source).as_posix() for path in sorted(source.rglob("*.py"))]

    def named_by(job: str) -> set[str]:
        patterns = JOBS[job].sources.split()
        return {module for module in modules if any(fnmatch(module, f"{x}.py") for x in patterns)}

    earlier = list(JOBS)[1 : list(JOBS).index(name)]
    return sorted(named_by(name).difference(*map(named_by, earlier)))


def tests_of(name: str) -> list[str]:
    tests = ROOT / "python/tests"
    paths = (path for x in JOBS[name].tests.split() for path in sorted(tests.glob(f"{x}.py")))
    return [path.relative_to(tests).as_posix() for path in paths]


def run(name: str) -> tuple[int, int]:
    """How many mutants were caught, and how many there are."""
    copy = ROOT / ".mutants" / name
    shutil.rmtree(copy, ignore_errors=True)  # mutmut's cache does not notice every change
    work = copy / "python"
    for part in "tinyllm", "tests":
        shutil.copytree(ROOT / "python" / part, work / part, ignore=lambda *_: ["__pycache__"])
    selection = " and ".join(f"not {test}" for test in LEFT_OUT.split())
    flags = [*PYTEST_FLAGS.split(), "-p", "no:cacheprovider", "-k", selection]
    if name != "graded":  # those tests are quick, and a grade must not depend on the machine
        flags += ["-p", "hurry"]
    settings = {
        "source_paths": ["tinyllm"],
        "only_mutate": [f"tinyllm/{module}" for module in sources_of(name)],
        "pytest_add_cli_args_test_selection": [f"tests/{path}" for path in tests_of(name)],
        "pytest_add_cli_args": flags,
        "mutants_dir": ["../mutants"],
        "timeout_multiplier": ["3"],
    }
    lines = [f"{key} = " + "\n    ".join(values) for key, values in settings.items()]
    (work / "setup.cfg").write_text("\n".join(["[mutmut]", *lines, ""]))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)}  # for `hurry`
    with open(copy / "log", "wb") as log:
        for command in "run", "export-cicd-stats":
            mutmut = [sys.executable, "-m", "mutmut", command]
            if subprocess.run(mutmut, cwd=work, env=env, stdout=log, stderr=log).returncode:
                sys.exit(f"mutmut {command} failed: see {log.name}")
    stats = json.loads((copy / "mutants/mutmut-cicd-stats.json").read_text())
    caught, total = stats["killed"] + stats["timeout"], stats["total"]
    print(f"  {name}: {caught} of {total} caught", flush=True)
    return caught, total


def passes(group: str) -> bool:
    jobs, floor = GROUPS[group]
    caught, total = map(sum, zip(*map(run, jobs)))
    score = f"a score of {caught / total:.3f}, and this project asks for {floor:.2f}"
    print(f"{group}: {caught:,} of {total:,} mutants caught, {score}", flush=True)
    return caught / total >= floor


if __name__ == "__main__":
    passed = list(map(passes, sys.argv[1:]))
    sys.exit(0 if passed and all(passed) else 1)
