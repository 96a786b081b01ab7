"""What the commands print: strict JSON on stdout, progress on stderr."""

import os
import sys
import threading
import time
from typing import Any

from tinyllm.common.printing import strict_json

TICK_SECONDS = 0.5
DIM, NORMAL = "\x1b[2m", "\x1b[0m"

Result = dict[str, Any]  # what a command returns, for its last line


def json_line(result: Result) -> str:
    return strict_json(result) + "\n"


def dimmed_json_line(result: Result) -> str:
    """The last line for a terminal, where it matters less than what a person was told."""
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return json_line(result)
    return f"{DIM}{strict_json(result)}{NORMAL}\n"


class Progress:
    """A line on stderr that says what is going on. It shows only on a terminal, for slow work."""

    def __init__(self) -> None:
        self._stage, self._read, self._shown = "working", 0, 0
        self._done = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def stage(self, name: str) -> None:
        self._stage, self._read = name, 0

    def on_read(self, size: int) -> None:
        self._read += size

    def stop(self) -> None:
        """Clear the line, before anything else is printed to the terminal."""
        self._done.set()
        if self._ticker.is_alive():
            self._ticker.join()
        if self._shown:
            self._show("")

    def _tick(self) -> None:
        start = time.monotonic()
        while not self._done.wait(TICK_SECONDS):
            read = f", {self._read / 1e6:,.0f} MB read" if self._read else ""
            self._show(f"{self._stage}{read}, {time.monotonic() - start:.0f} s")

    def _show(self, line: str) -> None:
        sys.stderr.write(f"\r{line.ljust(self._shown)}\r")
        sys.stderr.flush()
        self._shown = len(line)

    def __enter__(self) -> Progress:
        if sys.stderr and sys.stderr.isatty():
            self._ticker.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
