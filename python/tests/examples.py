"""Run the examples in Markdown files against the installed package. It needs only numpy.

A `pycon` block is a doctest. In a `console` block, each `$` line is a command, and any lines after
it are what it must print, with `...` for anything. They follow `make demo`: the README's in the
folder that it ran in, and the manual's in `.demo`.
"""

import doctest
import os
import re
import subprocess
import sys
import tempfile
import types
from pathlib import Path

DEMO = Path(__file__).resolve().parents[2] / "course/demo.py"
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def failures_in_console(block):
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
        if command.startswith("cd "):
            os.chdir(command.removeprefix("cd "))
            continue
        done = subprocess.run(command, shell=True, capture_output=True, encoding="utf-8")
        matches = doctest.OutputChecker().check_output(expected or "...", done.stdout, FLAGS)
        if done.returncode or not matches:
            print(f"$ {command}\nexpected:\n{expected}got:\n{done.stdout}{done.stderr}")
        yield bool(done.returncode or not matches)


def main(pages):
    os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    run = failed = 0
    for page in [Path(page).resolve() for page in pages]:
        blocks = re.findall(r"^```(pycon|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, DEMO], cwd=folder, check=True, capture_output=True)
            os.chdir(folder if page.name == "README.md" else Path(folder, ".demo"))
            # As in a script, the names are a module's, so pickling a function leaves them out.
            module = sys.modules["page"] = types.ModuleType("page")
            for kind, block in blocks:
                if kind == "pycon":
                    test = doctest.DocTestParser().get_doctest(block, {}, page.name, None, 0)
                    test.globs = vars(module)
                    result = doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False)
                    run, failed = run + result.attempted, failed + result.failed
                else:
                    outcomes = list(failures_in_console(block))
                    run, failed = run + len(outcomes), failed + sum(outcomes)
            os.chdir(page.parent)
    print(f"examples: {run - failed} passed, {failed} failed")
    return 0 if run and not failed else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
