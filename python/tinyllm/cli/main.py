"""Run a command, and turn its outcome into a last line and an exit code."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tinyllm.cli.output import Progress, emit
from tinyllm.cli.parser import parse
from tinyllm.parallel import max_threads

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(argv)
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # tables hold users' words
    try:
        from tinyllm.cli import commands  # only now, so that --help need not wait for numpy

        with _terminate_like_ctrl_c(), max_threads(args.threads), Progress() as progress:
            result = getattr(commands, args.run)(args, progress)
        emit(result)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(f"out of memory: {error}")
    except (ValueError, ImportError) as error:
        return _fail(str(error))
    return 0


def _fail(reason: str, code: int = 1) -> int:
    print(f"tinyllm: {reason}", file=sys.stderr)
    return code


@contextmanager
def _terminate_like_ctrl_c() -> Iterator[None]:
    """So that a job that a scheduler stops also removes its temporary files."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
