"""Optional packages, imported only when a feature needs them."""

from importlib import import_module
from typing import Any

# Named by themselves, and not as extras of ours, they install however this package was installed.
REQUIREMENTS = {"distributed": '"dask[distributed]"', "pyarrow.parquet": "pyarrow"}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs one more package ({error}): pip install {REQUIREMENTS.get(module, module)}"
        ) from None
