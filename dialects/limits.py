"""The largest sizes that ipuc supports, and their checks. docs/reference/limits.md states them."""

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ..utils.memo import cached_on

MAX_NODES = 500_000
"""The most nodes in a model, counting those of subgraphs, and a function's body at each call."""
MAX_NESTING = 64
"""The greatest depth of subgraphs, function calls and regions."""
MAX_RANK = 32
MAX_ELEMENTS = 2**32
"""The most elements in a tensor that the program holds."""
MAX_SPANNED_ELEMENTS = 2**39
"""The most elements in a tensor that a pass may yet cut into chunks, such as attention's scores."""
MAX_FOLDED_BYTES = 2**31
"""The most bytes that may be computed from a model's constants at compile time."""
MAX_TILES_OF_A_REPLICA = 2**21


def check_shape(shape: Sequence[int], is_held: bool = True) -> None:
    """Raises VerifyException for a shape with too many axes or elements.

    Empty and open extents count as 1, as numpy cannot hold 0 x 2^62 x 2^62 either.
    """
    if len(shape) > MAX_RANK:
        raise VerifyException(f"a tensor has rank {len(shape)}; the limit is {MAX_RANK}")
    elements = math.prod(max(extent, 1) for extent in shape)
    if elements > (MAX_ELEMENTS if is_held else MAX_SPANNED_ELEMENTS):
        extents = "x".join(str(extent) if extent >= 0 else "?" for extent in shape)
        raise VerifyException(
            f"a tensor of shape {extents} spans {elements:,} elements; "
            f"the limit is {MAX_ELEMENTS:,}"
        )


def check_type(type: Attribute) -> None:
    """Raises VerifyException for a tensor type past the limits, even if it is never held whole.

    Each type is checked once.
    """
    cached_on(type, "_within_limits", _check_type)


def _check_type(type: Attribute) -> None:
    if isa(type, TensorType):
        check_shape(type.get_shape(), is_held=False)


def check_held_type(type: Attribute) -> None:
    """Raises VerifyException for the type of a tensor that is too large to hold."""
    if isa(type, TensorType):
        check_shape(type.get_shape())


def check_folded(size: int) -> None:
    """Raises VerifyException if `size` bytes are too many to compute at compile time."""
    if size > MAX_FOLDED_BYTES:
        raise VerifyException(
            f"it takes {size:,} bytes of constants computed at compile time; "
            f"the limit is {MAX_FOLDED_BYTES:,}"
        )
