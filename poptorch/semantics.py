"""Where PyTorch's functions mean something else to PopTorch: in losses, types and devices."""

# pyright: basic, reportMissingImports=false

import re
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F

from ..torch_io.capture.interception import OpenMode
from ..torch_io.capture.marks import Marks
from ..torch_io.graph import leaves, map_leaves


def _functions(names: str, *owners: Any) -> set[Any]:
    return {getattr(x, name) for x in owners for name in names.split() if hasattr(x, name)}


_LOSSES = _functions(
    " ".join(name for name in dir(F) if name.endswith("_loss") and not name.startswith("_"))
    + " cross_entropy binary_cross_entropy binary_cross_entropy_with_logits kl_div",
    F,
)
_NORMS = _functions("batch_norm instance_norm layer_norm group_norm", F)
_LAYERS = _NORMS | _functions(
    "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d", F
)
"""The functions that cast their weights to their input's type."""
_PRODUCTS = _functions("matmul __matmul__ mm bmm addmm baddbmm", torch, torch.Tensor)
"""The functions that promote mixed operands, which PyTorch refuses."""
_TAKE_LABELS = _functions("cross_entropy nll_loss one_hot", F)
"""The functions to which PyTorch allows no int32."""


def _on_the_ipu(argument: Any) -> Any:
    """Returns an argument with float32 for float64, and with the CPU for the device "ipu"."""
    if argument is torch.float64 or argument is float:
        return torch.float32
    if isinstance(argument, str | torch.device) and re.fullmatch(r"ipu(:\d+)?", str(argument)):
        return "cpu"
    if isinstance(argument, torch.Tensor) and argument.dtype == torch.float64:
        return argument.float()
    return argument


def _as_label(argument: Any) -> Any:
    is_narrow = torch.is_tensor(argument) and argument.dtype == torch.int32
    return argument.long() if is_narrow else argument


class Semantics(OpenMode):
    """Marks the results of PyTorch's losses, and gives ops the types that PopTorch does."""

    def __init__(self, marks: Marks, mark_loss: Callable[[torch.Tensor], None]) -> None:
        super().__init__()
        self._marks, self._mark_loss = marks, mark_loss

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = map_leaves(_on_the_ipu, (tuple(args), kwargs or {}))
        func = torch.Tensor.float if func is torch.Tensor.double else func
        casts: list[tuple[torch.Tensor, torch.Tensor]] = []
        if func in _TAKE_LABELS:
            args, kwargs = map_leaves(_as_label, (args, kwargs))
        elif (func in _LAYERS or func in _PRODUCTS) and (dtype := _common_type(func, args, kwargs)):
            args, kwargs = map_leaves(partial(_cast, dtype, casts), (args, kwargs))
        result = self.proceed(func, types, args, kwargs)
        for own, cast in casts:
            if self._marks.is_written(cast):  # running statistics
                own.copy_(cast)
        if func in _LOSSES:
            self._mark_loss(result)
        return _on_the_ipu(result) if torch.is_tensor(result) else result


def _is_float(argument: Any) -> bool:
    return torch.is_tensor(argument) and argument.is_floating_point()


def _common_type(function: Any, args: Any, kwargs: Any) -> torch.dtype | None:
    """Returns the type to which a layer or a product casts its floats, if it has to."""
    dtypes = [x.dtype for x in leaves([*args, *kwargs.values()]) if _is_float(x)]
    if len(set(dtypes)) < 2 or (function in _NORMS and set(dtypes[1:]) == {torch.float32}):
        return None
    return dtypes[0] if function in _LAYERS else reduce(torch.promote_types, dtypes)


def _cast(dtype: torch.dtype, casts: list[Any], argument: Any) -> Any:
    if not _is_float(argument) or argument.dtype == dtype:
        return argument
    casts.append((argument, argument.to(dtype)))
    return casts[-1][1]
