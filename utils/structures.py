"""Names the leaves of nested containers and plain objects, such as a transformer's cache."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from enum import Enum
from types import ModuleType
from typing import Any, cast


def is_tensor(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, type)


def attributes_of(value: object) -> dict[str, Any] | None:
    """Returns the attributes of an object that only holds data, or else None."""
    is_code = callable(value) or isinstance(value, ModuleType | Enum)
    return None if is_code or is_tensor(value) else getattr(value, "__dict__", None)


def map_named(
    function: Callable[[str, Any], Any], value: Any, stem: str, whole: tuple[type, ...] = ()
) -> Any:
    """Returns a copy of `value` with `function(name, leaf)` in the place of each leaf.

    A name is the keys on the way to the leaf, after `stem` unless the first is a word. With the
    stem "output", `{"h": [a]}` has the leaf "h_0", and `(a, b)` has "output_0" and "output_1".
    An object of one of the classes in `whole` is a leaf.
    """

    def visit(node: Any, keys: tuple[Any, ...], around: tuple[int, ...]) -> Any:
        def children(items: Any) -> dict[Any, Any]:
            return {key: visit(item, (*keys, key), (*around, id(node))) for key, item in items}

        def as_leaf() -> Any:
            words = keys if keys and isinstance(keys[0], str) else (stem, *keys)
            return function("_".join(map(str, words)), node)

        if id(node) in around:
            return node
        if isinstance(node, whole):
            return as_leaf()
        if isinstance(node, Mapping):
            new = children(cast(Any, node).items())
            if not isinstance(node, MutableMapping):
                return new
            node = copy.copy(cast(Any, node))
            for key, item in new.items():
                node[key] = item
            return node
        if isinstance(node, list | tuple):
            kind, items = cast(Any, node).__class__, cast(Any, node)
            if fields := getattr(kind, "_fields", None):
                return kind(**children(zip(fields, items, strict=True)))
            return kind(list(children(enumerate(items)).values()))
        if attributes := attributes_of(node):
            new = children(attributes.items())
            (node := copy.copy(node)).__dict__.update(new)
            return node
        return as_leaf()

    return visit(value, (), ())


def named_leaves(value: Any, stem: str, whole: tuple[type, ...] = ()) -> list[tuple[str, Any]]:
    """Returns each leaf of `value` with the name that `map_named` gives it."""
    found: list[tuple[str, Any]] = []
    map_named(lambda name, leaf: found.append((name, leaf)), value, stem, whole)
    return found
