"""Run a command, and turn its outcome into a last line and an exit code."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from tinyllm.cli.flags import with_flags
from tinyllm.cli.output import Progress, Result, dimmed_json_line, json_line
from tinyllm.cli.parser import parse
from tinyllm.cli.summaries import summary_of
from tinyllm.files.outputs import is_stdout
from tinyllm.parallel import max_threads

INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or on the command line, and return its exit code."""
    if argv is None:  # then the process is our own
        # Importing makes many objects and no garbage. Searching them all for it, on the way and
        # again at exit, would take a tenth of a short job.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    args = parse(argv)
    # Nothing here multiplies matrices, and idle BLAS threads spin on the cores that we need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.stdout is None:
        return _fail("standard output is closed; to discard it, send it to /dev/null")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Tables hold users' words. Only a terminal has a reason for another encoding than UTF-8.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        result = run(args)
        outputs = filter(None, [vars(args).get("out"), vars(args).get("rejected")])
        report = sys.stderr if any(map(is_stdout, outputs)) else sys.stdout
        if report.isatty():
            report.write(summary_of(args, result) + dimmed_json_line(result))
        else:
            report.write(json_line(result))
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
        return _fail(with_flags(str(error)))
    return 0


def run(args: Namespace) -> Result:
    """Carry out a parsed command, and return the fields of its last line."""
    # Imported only now, so that --help need not wait for numpy. It checks whose ngram.py this is.
    import_module("tinyllm.text")
    module, name = args.run.split(".")
    command = getattr(import_module(f"tinyllm.cli.{module}"), name)
    with _stopping_like_ctrl_c(), max_threads(args.threads), Progress() as progress:
        result: Result = command(args, progress)
    return result


def _fail(reason: str, code: int = 1) -> int:
    print(f"tinyllm: {reason}", file=sys.stderr)
    return code


@contextmanager
def _stopping_like_ctrl_c() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP as Ctrl-C, so that a stopped job removes its temporary files."""
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    if threading.current_thread() is not threading.main_thread():
        stops = []
    heeded = [stop for stop in stops if signal.getsignal(stop) == signal.SIG_DFL]  # unlike nohup's
    for stop in heeded:
        signal.signal(stop, signal.default_int_handler)
    try:
        yield
    finally:
        for stop in heeded:
            signal.signal(stop, signal.SIG_DFL)
