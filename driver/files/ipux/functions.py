"""Saves and restores a program's references to the user's code, which a file holds by name."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ....codelets.custom import BODIES, Custom
from ....dialects.attributes import Text
from ....dialects.host import PythonOp
from ....dialects.onnx import CustomOp
from ....dialects.vertex import CodeletAttr
from ....errors import InvalidInputError
from ....evaluator.functions import lookup_function, lookup_op, register_callback

_MARK = "#"
"""Separates a callback's label from its number, which means nothing in another process."""


def _callbacks(module: ModuleOp) -> list[PythonOp]:
    return [op for op in module.walk() if isinstance(op, PythonOp) and _MARK in op.function.data]


def with_portable_names(module: ModuleOp) -> ModuleOp:
    """Returns `module`, or a copy in which the callbacks of each label are numbered from 1."""
    if not _callbacks(module):
        return module
    module, counts, names = module.clone(), Counter[str](), dict[str, str]()
    for op in _callbacks(module):
        if (name := op.function.data) not in names:
            counts[label := name.rpartition(_MARK)[0]] += 1
            names[name] = f"{label}{_MARK}{counts[label]}"
        op.set(function=names[name])
    return module


def bind_functions(module: ModuleOp, callbacks: Mapping[str, Callable[..., Any]]) -> None:
    """Connects the callback ops of a loaded `module` to the functions in `callbacks`.

    Raises InvalidInputError if the program names any code that this process lacks.
    """
    missing, ops = _unregistered(module), _callbacks(module)
    counts = Counter(name.rpartition(_MARK)[0] for name in {op.function.data for op in ops})
    names: dict[str, Text] = {}
    for op in ops:
        label = op.function.data.rpartition(_MARK)[0]
        key = label if counts[label] == 1 else op.function.data
        if key in callbacks:
            if key not in names:
                names[key] = register_callback(label, callbacks[key])
            op.set(function=names[key])
        else:
            missing.append(f"the callback {key!r} (give it to ipuc.load in `callbacks`)")
    if missing:
        raise InvalidInputError(f"it needs {'; '.join(dict.fromkeys(missing))}")


def _unregistered(module: ModuleOp) -> list[str]:
    """Returns a phrase for each operator, function and vertex that is used but not registered."""
    missing: list[str] = []
    for op in module.walk():
        if isinstance(op, CustomOp) and lookup_op(op) is None:
            domain, name = op.domain.data, op.op_type.data
            missing.append(f"the operator {name!r} of {domain!r} (call ipuc.register_op first)")
        name = op.function.data if isinstance(op, PythonOp) else None
        if name is not None and _MARK not in name and lookup_function(name) is None:
            missing.append(f"the host function {name!r} (register it first)")
        for codelet in (p.data for p in op.properties.values() if isinstance(p, CodeletAttr)):
            if isinstance(codelet, Custom) and codelet.primitive not in BODIES:
                missing.append(f"the vertex of {codelet.primitive!r} (declare it first)")
    return missing
