"""Public names that are imported on first use, so that `--help` loads neither numpy nor torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def public_names(package: str, **modules: list[str]) -> tuple[list[str], Callable[[str], Any]]:
    """A package's `__all__` and `__getattr__`, from the names that each of its modules offers."""
    homes = {name: module for module, names in modules.items() for name in names}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return sorted(homes), find
