"""Optional packages, imported only when a feature needs them."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs the {extra!r} extra ({error}): "
            f'run pip install ".[{extra}]" in a clone of tinyllm-ngram'
        ) from None
