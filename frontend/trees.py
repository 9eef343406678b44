"""Flattens nested containers of tensors to lists, and rebuilds them, as JAX does with pytrees."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

Split: TypeAlias = Callable[[Any], tuple[Iterable[Any], Hashable]]
Join: TypeAlias = Callable[[Any, Sequence[Any]], Any]

_CONTAINERS: dict[type, tuple[Split, Join]] = {
    type(None): (lambda _: ((), None), lambda _, children: None),
    tuple: (lambda items: (items, None), lambda _, children: tuple(children)),
    list: (lambda items: (items, None), lambda _, children: list(children)),
    dict: (
        lambda items: (items.values(), tuple(items)),
        lambda keys, children: dict(zip(keys, children, strict=True)),
    ),
}
_NAMED_TUPLE: tuple[Split, Join] = (
    lambda items: (items, items.__class__),
    lambda kind, children: kind(*children),
)


def register_container(kind: type, split: Split, join: Join) -> None:
    """Lets instances of `kind` pass in and out of traced functions, loops and branches.

    `split(instance)` gives its children and a hashable description of the rest, which is fixed at
    compile time. `join(description, children)` makes an instance again.
    """
    _CONTAINERS[kind] = (split, join)


class Tree(NamedTuple):
    """The structure of nested containers, without their leaves. A leaf's `Tree` has no `join`."""

    join: Join | None = None
    description: Hashable = None
    children: tuple["Tree", ...] = ()

    def fill(self, leaves: Iterable[Any]) -> Any:
        """Returns the containers rebuilt around `leaves`. It is the inverse of `flatten`."""
        return self._fill(iter(leaves))

    def _fill(self, leaves: Iterator[Any]) -> Any:
        if self.join is None:
            return next(leaves)
        return self.join(self.description, [child._fill(leaves) for child in self.children])

    def leaves_of(self, value: Any) -> list[Any] | None:
        """Returns the leaves of `value` in this tree's order, or None if its structure differs.

        A tuple may stand for a list, and a dict may have its keys in another order.
        """
        if (methods := _split_and_join(value)) is None or self.join is None:
            return [value] if methods is None and self.join is None else None
        if self.join is _CONTAINERS[dict][1] and isinstance(value, dict):
            keys, items = cast(tuple[Any, ...], self.description), cast(dict[Any, Any], value)
            value = {key: items[key] for key in keys if key in items} | items
        split, join = methods
        children, description = split(value)
        children = list(children)
        alike = join is self.join or {join, self.join} == {_CONTAINERS[k][1] for k in (tuple, list)}
        if not alike or description != self.description or len(children) != len(self.children):
            return None
        leaves: list[Any] = []
        for tree, child in zip(self.children, children, strict=True):
            if (found := tree.leaves_of(child)) is None:
                return None
            leaves += found
        return leaves


def _split_and_join(value: object) -> tuple[Split, Join] | None:
    """Returns the functions that take a container apart and rebuild it, or None for a leaf."""
    kind = type(value)
    named = issubclass(kind, tuple) and hasattr(value, "_fields")
    return _CONTAINERS.get(cast(type, kind), _NAMED_TUPLE if named else None)


def flatten(value: Any) -> tuple[list[Any], Tree]:
    """Returns the leaves of nested containers, depth first, and the structure around them."""
    leaves: list[Any] = []

    def visit(item: Any) -> Tree:
        if (methods := _split_and_join(item)) is None:
            leaves.append(item)
            return Tree()
        children, description = methods[0](item)
        return Tree(methods[1], description, tuple(map(visit, children)))

    return leaves, visit(value)
