"""What the shapes within one schema share: its `$defs`, and the `$ref`s that lead there."""

import re
from collections.abc import Callable
from functools import partial, reduce
from operator import getitem
from typing import Any

from ._json_schema import DEFINITIONS, JsonSchema, adopt, kinds
from ._shapes import Mismatch, Shape, Unservable, once


class Document:
    def __init__(self) -> None:
        self._unfinished: set[Any] = set()
        self._finished: dict[Any, Shape] = {}
        self._recursive: dict[Any, str] = {}
        self.definitions: dict[str, JsonSchema] = {}

    @property
    def has_references(self) -> bool:
        return bool(self._recursive)

    def root(self, schema: JsonSchema) -> JsonSchema:
        """The schema as a document of its own."""
        if "type" not in schema and kinds(schema, self.definitions) == {"object"}:
            schema = {"type": "object", **schema}
        return {**schema, "$defs": self.definitions} if self.definitions else schema

    def adopted(self, foreign: Shape, name: str = "Root") -> Shape:
        """A shape whose schema was a document of its own, as a part of this one."""

        def follow(reference: str) -> JsonSchema:
            steps = [step.replace("~1", "/").replace("~0", "~") for step in reference.split("/")]
            try:
                target = reduce(getitem, steps, {"#": foreign.schema})
            except (KeyError, TypeError):
                raise Unservable(f"its schema refers to {reference!r}, which is not within it") from None
            key, own_name = (foreign.read, foreign.cls, reference), steps[-1] if steps[1:] else name
            return self.named(key, own_name, lambda: foreign._replace(schema=adopt(target, follow))).schema

        return foreign._replace(schema=follow("#"))

    def named(self, key: Any, name: str, build: Callable[[], Shape]) -> Shape:
        """Hosts fail on `$ref`, so a type is written out in full, except where it stands inside a recursion."""
        if key in self._unfinished or (key in self._recursive and self._unfinished):
            while key not in self._recursive:
                name = re.sub(r"\W", "_", name, flags=re.A)
                if name in self._recursive.values():
                    name += "_"
                else:
                    self._recursive[key] = name
            return Shape(
                {"$ref": DEFINITIONS + self._recursive[key]},
                lambda value: self._finished[key].read(value),
                lambda value: self._written(key, value),
            )
        if key not in self._finished:
            self._unfinished.add(key)
            shape = build()
            self._unfinished.remove(key)
            if key in self._recursive:
                self.definitions[self._recursive[key]] = shape.schema
                shape = shape._replace(read=partial(once, shape.read), write=partial(once, shape.write))
            self._finished[key] = shape
        return self._finished[key]

    def _written(self, key: Any, value: Any) -> Any:
        if key not in self._finished:  # A field's default, inside the very type that it is of.
            raise Mismatch("cannot be written yet")
        return self._finished[key].write(value)
