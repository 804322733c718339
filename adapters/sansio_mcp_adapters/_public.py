"""Makes a traceback or a repr name the module that users import a class from."""

from typing import Any


def claim(module: dict[str, Any]) -> None:
    """Call it with `globals()` at the end of a public module."""
    for name in module["__all__"]:
        if isinstance(value := module.get(name), type) and "._" in value.__module__:
            value.__module__ = module["__name__"]
