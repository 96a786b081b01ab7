"""`python -m tinyllm`, or `python python/tinyllm/__main__.py` without installing anything."""

import os
import sys

if __name__ == "__main__":
    if not __package__:
        # Run as a script, the path begins inside the package, whose modules would hide others.
        here = os.path.dirname(os.path.realpath(__file__))
        sys.path[:] = [os.path.dirname(here), *(entry for entry in sys.path if entry != here)]

    from tinyllm.cli.main import main

    sys.exit(main())
