"""Python's operators and numpy's array methods, shared by traced and eager tensors."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

_Method: TypeAlias = Callable[..., Any]

_OPS: dict[str, Callable[..., Any]] = {}


def bind_operators(ops: Mapping[str, Any]) -> None:
    """Supplies, by name, the functions of `ipuc.ops` that the methods of `Operators` call."""
    _OPS.update(ops)


def _method(name: str) -> _Method:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _OPS[name](self, *args, **kwargs)

    return method


def _binary(name: str, reflected: bool = False) -> _Method:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return _OPS[name](other, self) if reflected else _OPS[name](self, other)

    return method


def _binary_and_reflected(name: str) -> tuple[_Method, _Method]:
    return _binary(name), _binary(name, reflected=True)


class Operators:
    """A base class whose operators and methods call the functions of `ipuc.ops`.

    Tensors are immutable, so `x += 1` binds the name to a new one.
    """

    __array_priority__ = 100  # so that `array + tensor` is left to the tensor

    __add__, __radd__ = _binary_and_reflected("add")
    __sub__, __rsub__ = _binary_and_reflected("subtract")
    __mul__, __rmul__ = _binary_and_reflected("multiply")
    __truediv__, __rtruediv__ = _binary_and_reflected("divide")
    __floordiv__, __rfloordiv__ = _binary_and_reflected("floor_divide")
    __mod__, __rmod__ = _binary_and_reflected("remainder")
    __pow__, __rpow__ = _binary_and_reflected("power")
    __matmul__, __rmatmul__ = _binary_and_reflected("matmul")
    __and__, __rand__ = _binary_and_reflected("bitwise_and")
    __or__, __ror__ = _binary_and_reflected("bitwise_or")
    __xor__, __rxor__ = _binary_and_reflected("bitwise_xor")
    __lshift__, __rlshift__ = _binary_and_reflected("left_shift")
    __rshift__, __rrshift__ = _binary_and_reflected("right_shift")
    __lt__, __gt__ = _binary_and_reflected("less")
    __le__, __ge__ = _binary_and_reflected("less_equal")
    __eq__ = _binary("equal")
    __ne__ = _binary("not_equal")
    __hash__ = object.__hash__
    __neg__ = _method("negative")
    __pos__ = _method("identity")
    __abs__ = _method("abs")
    __invert__ = _method("invert")
    __getitem__ = _method("getitem")

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    astype = _method("cast")
    clip = _method("clip")
    cumsum = _method("cumsum")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    prod = _method("prod")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    var = _method("var")

    @property
    def T(self) -> Any:
        return _OPS["transpose"](self)

    def reshape(self, *shape: Any) -> Any:
        return _OPS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        return _OPS["transpose"](self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Any:
        return _OPS["reshape"](self, -1)
