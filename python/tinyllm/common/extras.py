"""Optional packages, imported only when a feature needs them."""

from importlib import import_module
from typing import Any

# What to install for a module, where the names differ. The advice names the package and not an
# extra of ours, so that it works however this library was installed.
REQUIREMENTS = {"distributed": '"dask[distributed]"', "pyarrow.parquet": "pyarrow"}


def require(module: str) -> Any:
    """Import an optional module, or raise an ImportError that says what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs one more package ({error}): pip install {REQUIREMENTS.get(module, module)}"
        ) from None
