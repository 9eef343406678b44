"""ONNX's operators on the host: by our own numpy, by `onnx.reference`, or by their function body.

The modules of `onnx` are imported late, as they take longer to load than most models take to fold.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import numpy as np
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects import onnx
from ..dialects.base import captured_by
from ..dialects.onnx import UNKNOWN, OnnxOp
from ..dialects.onnx.types import dtype_of, tensor_of
from ..dialects.types import is_static, spec_of
from ..errors import UnsupportedError
from ..target.dtypes import kind, widen
from .prepared import HostKernel, PreparedBlock, Scope, positional, prepares
from .values import coerce, unranked_type_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

_OWN_IMPLEMENTATIONS: dict[type[OnnxOp], tuple[Callable[..., Any], Callable[[Any], bool]]] = {}

_KEEP_NARROW_FLOATS = frozenset(
    (
        *(onnx.BitCastOp, onnx.CastOp, onnx.CastLikeOp, onnx.ExpandOp, onnx.GatherOp),
        *(onnx.QuantizeLinearOp, onnx.DequantizeLinearOp, onnx.IdentityOp, onnx.ReshapeOp),
        *(onnx.ShapeOp, onnx.SizeOp, onnx.SliceOp, onnx.TransposeOp),
    )
)
"""The ops that depend on the element type or do no arithmetic. Others widen to float32."""
_BY_FUNCTION_BODY = frozenset((onnx.NegativeLogLikelihoodLossOp, onnx.SoftmaxCrossEntropyLossOp))
"""The ops whose function body is right where the reference fails, as for an empty batch."""


def computes(
    *classes: type[OnnxOp], when: Callable[[Any], bool] = lambda _: True
) -> Callable[[_Function], _Function]:
    """Returns a decorator that registers our own implementation of these ONNX ops.

    It replaces `onnx.reference`, where that is wrong or slow, for the ops that satisfy `when`. It
    is called as `function(op, *positional operands)`, and returns the one result, or a tuple of all
    that the operator can have.
    """

    def register(function: _Function) -> _Function:
        _OWN_IMPLEMENTATIONS.update(dict.fromkeys(classes, (function, when)))
        return function

    return register


def is_implemented(cls: type[OnnxOp]) -> bool:
    """Returns whether the host can run an ONNX operator, in any of this module's three ways."""
    from ..onnx_io.export import schema_of

    if cls is onnx.ImageDecoderOp:
        return find_spec("PIL") is not None
    schema: Any = schema_of(cls)
    has_body = schema.has_function or schema.has_context_dependent_function
    return cls in _OWN_IMPLEMENTATIONS or has_body or _in_reference(cls)


@cache
def _in_reference(cls: type[OnnxOp]) -> bool:
    from onnx.reference.op_run import OpFunction

    from ..onnx_io.export import newest_opsets

    packages = {"": "", "ai.onnx.ml": ".aionnxml", "ai.onnx.preview": ".aionnx_preview"}
    package = "onnx.reference.ops" + packages.get(cls.DOMAIN, ".aionnx_preview_training")
    try:
        load: Any = import_module(package).load_op
        found = load(cls.DOMAIN, cls.OP_TYPE, newest_opsets()[cls.DOMAIN])
    except Exception:  # The exception's type depends on the kind of function body.
        return False
    return isinstance(found, type) and not issubclass(found, OpFunction)


@prepares(OnnxOp)
def prepare_standard(op: OnnxOp) -> HostKernel:
    """Returns the kernel of an ONNX op: our own, else the reference's, else its function body."""
    own, applies = _OWN_IMPLEMENTATIONS.get(type(op), (None, bool))
    if own is not None and applies(op):
        compute = partial(_by_own_implementation, own, op)
    elif not op.regions and type(op) not in _BY_FUNCTION_BODY and _in_reference(type(op)):
        compute = _by_reference(op)
    else:
        return _by_function_body(op)
    declared, forms = op.result_types, dict[tuple[object, ...], tuple[Sequence[Attribute], bool]]()

    def form_for(operands: Sequence[Any]) -> tuple[Sequence[Attribute], bool]:
        """Returns the types of the results, and whether there are operands to widen."""
        given = list(map(unranked_type_of, operands))
        types = _infer(op, *given) if UNKNOWN in declared else declared
        widens = type(op) not in _KEEP_NARROW_FLOATS and all(dtype_of(t) is not None for t in types)
        return types, widens and any(_widened(value) is not value for value in operands)

    def run(operands: Sequence[Any], _: Scope) -> list[Any]:
        if (empty := _empty_results(op, operands)) is not None:
            return empty
        key = tuple([x.dtype if type(x) is np.ndarray else unranked_type_of(x) for x in operands])
        types, widens = forms.get(key) or forms.setdefault(key, form_for(operands))
        if widens:
            operands = [_widened(value) for value in operands]
        with np.errstate(all="ignore"):
            return [coerce(v, t) for v, t in zip(compute(operands), types, strict=True)]

    return run


def _empty_results(op: OnnxOp, operands: Sequence[Any]) -> list[Any] | None:
    """Returns the results of `op`, if an operand is empty and inference finds that they all are.

    So no kernel has to cope with having nothing to compute, as many of the reference's cannot.
    """
    if op.regions or 0 not in [getattr(value, "size", 1) for value in operands]:
        return None
    if not all(isinstance(value, np.ndarray) for value in operands):
        return None
    from ..onnx_io.inference import result_types_for

    try:
        types = result_types_for(op, operands)
    except VerifyException:
        return None  # The kernel says what is wrong.
    if not all(is_static(type) and 0 in spec_of(type).shape for type in types):
        return None
    return [np.zeros(*spec_of(type)) for type in types]


def _widened(value: Any) -> Any:
    dtype = getattr(value, "dtype", None)
    return widen(value) if dtype is not None and kind(dtype) == "f" else value


def _by_own_implementation(
    function: Callable[..., Any], op: OnnxOp, operands: Sequence[Any]
) -> list[Any]:
    returned = function(op, *positional(op, operands))
    values = cast(Sequence[Any], returned) if isinstance(returned, tuple) else (returned,)
    if len(values) == 1:
        return [*values]
    return [values[i] for i, result in enumerate(op.positional_results) if result is not None]


def _by_reference(op: OnnxOp) -> Callable[[Sequence[Any]], list[Any]]:
    from onnx.reference import ReferenceEvaluator

    from ..onnx_io.export import Names, export_node, newest_opsets

    node = export_node(op, names := Names())
    # The reference would store an unnamed output as the value of every absent input.
    node.output[:] = [name or f"unused{i}" for i, name in enumerate(node.output)]
    inputs, outputs = [names[v] for v in op.operands], [names[v] for v in op.results]
    evaluator: Any = ReferenceEvaluator(node, opsets=newest_opsets())
    lock = threading.Lock()  # Some of its ops keep state while they run.

    def compute(operands: Sequence[Any]) -> list[Any]:
        with lock:
            return evaluator.run(outputs, dict(zip(inputs, operands, strict=True)))

    return compute


def _retyped(op: OnnxOp, inputs: Sequence[SSAValue], block: Block) -> OnnxOp:
    """Returns a copy of `op` that reads the arguments of `block` in place of `inputs`."""
    return op.clone(dict(zip(inputs, block.args, strict=True)))


def _infer(op: OnnxOp, *operand_types: Attribute) -> list[Attribute]:
    """Returns the result types of an op whose element types were unknown at compile time.

    That happens after a custom op that declares no types.
    """
    from ..onnx_io.inference import Inference

    block = Block(arg_types=operand_types)
    typed = type(op).create(
        operands=block.args, result_types=op.result_types, properties=op.properties
    )
    return [tensor_of(None, dtype_of(found)) for found in Inference().result_types(typed)]


def _by_function_body(op: OnnxOp) -> HostKernel:
    from ..onnx_io.functions import expand_function

    captured = captured_by(op)

    @cache
    def body_for(*types: Attribute) -> PreparedBlock:
        block = Block(arg_types=types)
        results = expand_function(_retyped(op, [*op.operands, *captured], block), block)
        if results is None:
            raise UnsupportedError(f"the host has no implementation of {op.OP_TYPE}")
        block.add_op(onnx.YieldOp.make(results))
        return PreparedBlock(block)

    def run(operands: Sequence[Any], scope: Scope) -> list[Any]:
        if (empty := _empty_results(op, operands)) is not None:
            return empty
        inputs = [*operands, *(scope[value] for value in captured)]
        results = body_for(*(tensor_of(v.shape, v.dtype) for v in inputs)).run(inputs, {})
        return [coerce(v, t) for v, t in zip(results, op.result_types, strict=True)]

    return run
