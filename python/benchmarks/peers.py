"""The peers' programs and the corpus, kept in a cache outside the checkout."""

import gzip
import html
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

CACHE = Path(os.environ.get("TINYLLM_BENCH_DIR", Path.home() / ".cache/tinyllm-bench"))
KENLM = "kenlm-0.3.0"
PROGRAMS = ["lmplz", "build_binary", "query"]
BOOST = [f"libboost-{part}-dev" for part in ("program-options", "system", "thread", "test")]
BUILD_PACKAGES = ["cmake", "g++", "irstlm", "zlib1g-dev", *BOOST]


def _run(*command: str | Path, cwd: Path) -> None:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        sys.exit(
            f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}\n"
            f"On Debian, the benchmark needs: apt-get install {' '.join(BUILD_PACKAGES)}"
        )


def _apt(*arguments: str, cwd: Path) -> None:
    if os.geteuid() == 0:
        _run("apt-get", "update", cwd=cwd)
    _run("apt-get", *arguments, cwd=cwd)


def _unpack_kenlm(folder: Path) -> None:
    """Put KenLM's source in `folder / KENLM`."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if shutil.which("apt-get") and os.geteuid() == 0 and not Path("/usr/include/boost").exists():
        _apt("install", "-y", *BUILD_PACKAGES, cwd=CACHE)
    if not (CACHE / f"{KENLM}.tar.gz").exists():
        download = "download", "--no-deps", "--no-binary=kenlm", KENLM.replace("-", "==")
        _run(sys.executable, "-m", "pip", *download, cwd=CACHE)
    with tarfile.open(CACHE / f"{KENLM}.tar.gz") as archive:
        archive.extractall(folder)


def kenlm_program(name: str) -> Path:
    build = CACHE / KENLM / "build"
    if not (build / "bin" / name).exists():
        print("building KenLM", file=sys.stderr)
        _unpack_kenlm(CACHE)
        _run("cmake", "-S", KENLM, "-B", build, "-DCMAKE_BUILD_TYPE=Release", cwd=CACHE)
        _run("cmake", "--build", build, f"-j{os.cpu_count()}", "--target", *PROGRAMS, cwd=CACHE)
    return build / "bin" / name


def install_kenlm_module() -> None:
    """Its release holds C++ that Cython wrote for Python 3.12, so that is written again first."""
    wheels = CACHE / f"wheels-{sys.implementation.cache_tag}"
    if not any(wheels.glob("kenlm-*.whl")):
        print("building KenLM's module", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            _unpack_kenlm(Path(folder))
            source = Path(folder, KENLM)
            _run(sys.executable, "-m", "cython", "--cplus", "-2", "python/kenlm.pyx", cwd=source)
            _run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", wheels, ".", cwd=source)
    _run(sys.executable, "-m", "pip", "install", *wheels.glob("kenlm-*.whl"), cwd=CACHE)


def _from_conda_forge(prefix: Path, *packages: str) -> None:
    if not shutil.which("micromamba"):
        sys.exit(f"install conda-forge's {packages[0]} in {prefix}, or put micromamba on PATH")
    print(f"installing {packages[0]}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    _run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages, cwd=CACHE)


class PhrasePeers:
    """tokengrams and infini-gram, in a process of Python 3.11, the last that both are built for."""

    TOKENGRAMS = "tokengrams==0.3.3", "numpy", "tqdm"
    INFINI_GRAM = "infini-gram==2.6.0", "datasets", "transformers"

    def __init__(self, *packages: str) -> None:
        self._packages = packages

    def __enter__(self) -> PhrasePeers:
        prefix = CACHE / "phrase-peers"
        python = prefix / "bin/python"
        if not python.exists():
            _from_conda_forge(prefix, "python=3.11", "pip")
        _run(python, "-m", "pip", "install", "--only-binary=:all:", *self._packages, cwd=CACHE)
        command = python, "-I", Path(__file__).with_name("phrase_peers.py")
        self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._process.communicate()

    def ask(self, job: str, *arguments: object) -> tuple[float, Any]:
        """The seconds that a job of `phrase_peers.py` took there, and its answer."""
        print(json.dumps([job, *arguments]), file=self._process.stdin, flush=True)
        return tuple(json.loads(self._process.stdout.readline()))


def opengrm_program(name: str) -> Path:
    prefix = CACHE / "opengrm"
    if not (prefix / "bin" / name).exists():
        _from_conda_forge(prefix, "ngram")
    return prefix / "bin" / name


def default_corpus() -> Path:
    """Debian's dict-gcide and linux-doc."""

    def texts(root: Path) -> list[bytes]:
        dictionary = gzip.decompress((root / "usr/share/dictd/gcide.dict.dz").read_bytes())
        sources = root / "usr/share/doc/linux-doc-6.1/html/_sources"
        return [dictionary, *map(Path.read_bytes, sorted(sources.rglob("*.txt")))]

    return _from_debian("corpus.txt", ["dict-gcide", "linux-doc-6.1"], texts)


def repetitive_corpora() -> dict[str, Path]:
    def headers(root: Path) -> list[bytes]:
        return [path.read_bytes() for path in sorted(root.rglob("*.h"))]

    def fortunes(root: Path) -> list[bytes]:
        indexes = sorted((root / "usr/share/games/fortunes").rglob("*.dat"))
        return [path.with_suffix("").read_bytes().replace(b"\n%\n", b"\n\n") for path in indexes]

    return {
        "Linux's C headers": _from_debian("headers.txt", ["linux-libc-dev"], headers),
        "English quotations": _from_debian("english.txt", ["fortunes"], fortunes),
        "Russian quotations": _from_debian("russian.txt", ["fortunes-ru"], fortunes),
    }


def handbook() -> Path:
    """The Debian Administrator's Handbook, by Hertzog and Mas, with its punctuation in place."""

    def paragraphs(root: Path) -> Iterator[bytes]:
        for page in sorted((root / "usr/share/doc/debian-handbook/html/en-US").glob("*.html")):
            for found in re.findall(r'(?s)<div class="para">(.*?)</div>', page.read_text("utf-8")):
                yield html.unescape(re.sub("<[^>]+>", "", found)).encode()

    return _from_debian("handbook.txt", ["debian-handbook"], paragraphs, word=r"\S+")


def debian_program(name: str) -> str:
    if not shutil.which(name):
        _apt("install", "-y", name, cwd=CACHE)
    return name


def _from_debian(
    name: str,
    packages: list[str],
    texts: Callable[[Path], Iterable[bytes]],
    word: str = r"\w+|[^\w\s]+",
) -> Path:
    """A paragraph on each line. By default, punctuation is split from words."""
    path = CACHE / name
    if path.exists():
        return path
    if not shutil.which("apt-get"):
        sys.exit("the default corpus comes from Debian's packages; pass --corpus FILE")
    print(f"fetching {name}", file=sys.stderr)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        folder = Path(scratch)
        _apt("download", *packages, cwd=folder)
        for package in folder.glob("*.deb"):
            _run("dpkg", "-x", package, ".", cwd=folder)
        with open(folder / name, "w", encoding="utf-8") as out:
            for text in texts(folder):
                for paragraph in re.split(r"\n\s*\n", text.decode(errors="ignore")):
                    if words := re.findall(word, paragraph):
                        print(*words, file=out)
        (folder / name).replace(path)
    return path


def corpus_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    # lmplz refuses these words.
    return [line for line in lines if not {"<s>", "</s>", "<unk>"} & set(line.split())]


def split_corpus(path: Path, words: int | None) -> tuple[list[str], list[str]]:
    """Lines to train on, thinned evenly to about `words`, and the tenth that is held out."""
    lines = corpus_lines(path)
    if words:
        lines = lines[:: max(1, round(0.9 * sum(len(line.split()) for line in lines) / words))]
    return [line for i, line in enumerate(lines) if i % 10 != 9], lines[9::10]


if __name__ == "__main__":
    install_kenlm_module()
