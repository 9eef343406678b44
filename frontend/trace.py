"""Records what a Python function does to its arguments, as typed ops of the `onnx` dialect."""

import inspect
import math
import os
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects.attributes import Int
from ..dialects.limits import check_shape
from ..dialects.module import DEVICE, Node, node_of
from ..dialects.types import Spec, spec_of
from ..errors import InvalidInputError
from ..onnx_io.builder import Builder
from ..onnx_io.inference import Inference
from ..target import Target
from ..target.dtypes import DType, Shape
from ..utils.device_scope import current_device
from .operators import Operators

_current: ContextVar["Trace | None"] = ContextVar("trace", default=None)
_ROOT = os.path.dirname(os.path.dirname(__file__))
_OWN_CODE = tuple(os.path.join(_ROOT, folder, "") for folder in ("frontend", "onnx_io", "utils"))
_Op = TypeVar("_Op", bound=Operation)


@dataclass(eq=False)
class Body:
    """The block of a traced function, loop body or branch.

    Its values can be used only while it is open, that is, while it is being traced.
    """

    description: str
    block: Block
    is_open: bool = True


class Tracer(Operators):
    """A placeholder for a tensor while a function is traced: a shape and a dtype, but no data."""

    def __init__(self, value: SSAValue, body: Body) -> None:
        self._value = value
        self.body = body

    @property
    def value(self) -> SSAValue:
        return self._value

    @property
    def spec(self) -> Spec:
        return spec_of(self.value)

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Tracer({self.spec})"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Tracer"]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        self._raise_no_data("Python cannot branch on it; use ops.cond or ops.where")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._raise_no_data("numpy cannot read it; use ipuc.ops, or ops.callback for numpy code")

    def __index__(self) -> int:
        self._raise_no_data(
            "it cannot be a Python number; use static_argnums, or ops.repeat for a loop"
        )

    def __float__(self) -> float:
        self._raise_no_data("it cannot be a Python number; use ops.cast, or ops.print to see it")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise InvalidInputError("a traced value cannot be changed; make a new one with ops.where")

    def _raise_no_data(self, consequence: str) -> NoReturn:
        self.check_alive()
        raise InvalidInputError(f"a traced {self.spec} has no data yet, so {consequence}")

    def check_alive(self) -> None:
        """Raises an error if the body that made this value has ended."""
        if not self.body.is_open:
            raise InvalidInputError(
                f"a traced {self.spec} escaped from {self.body.description}, "
                "and was used after its end; return it from there instead"
            )


@dataclass(eq=False)
class HostScope:
    """The consecutive ops of one block that an `outside_compilation_scope` places on the host."""

    label: str
    block: Block
    ops: list[Operation]


class Trace:
    """A recording in progress: the ops so far, and the block that receives the next one."""

    def __init__(self, backend: str, target: Target | None = None) -> None:
        self.backend = backend
        self.target = target or Target()
        self.host_scopes: list[HostScope] = []
        self.host_scope: HostScope | None = None
        self.prologue = HostScope("number_arguments", Block(), [])
        """The host's work on number arguments, which is to come before all other ops."""
        self.node: Node | None = None
        """The node of new ops, if that is not the line of Python that makes them."""
        self._bodies: list[Body] = []
        self.builder: Builder = _TraceBuilder(self)

    @contextmanager
    def body(self, description: str, arguments: Sequence[Attribute] = ()) -> Generator[Body]:
        """Opens a new block with these argument types, which receives ops until the `with` ends."""
        self._bodies.append(body := Body(description, Block(arg_types=arguments)))
        token = _current.set(self)
        try:
            yield body
        finally:
            _current.reset(token)
            self._bodies.pop().is_open = False

    @contextmanager
    def on_host(self, name: str) -> Generator[None]:
        """Opens a host scope, labelled `name` or, if that is taken, `name` with a number."""
        label, taken = name, {scope.label for scope in self.host_scopes}
        for count in range(1, len(taken) + 1):
            if label not in taken:
                break
            label = f"{name}_{count}"
        self.host_scope = HostScope(label, self._bodies[-1].block, [])
        self.host_scopes.append(self.host_scope)
        try:
            yield
        finally:
            self.host_scope = None

    @contextmanager
    def in_prologue(self) -> Generator[None]:
        """Sends ops to the `prologue`, whatever loops, branches and scopes are open."""
        outer = self._bodies, self.host_scope
        self.prologue.block = self._bodies[0].block
        self._bodies, self.host_scope = self._bodies[:1], self.prologue
        try:
            yield
        finally:
            self._bodies, self.host_scope = outer

    @property
    def innermost(self) -> Body:
        return self._bodies[-1]

    @property
    def is_nested(self) -> bool:
        """Whether ops now go to a loop or a branch."""
        return len(self._bodies) > 1

    def wrap(self, value: SSAValue) -> Tracer:
        """Returns a tracer for a value of the innermost open body."""
        return Tracer(value, self.innermost)

    def use(self, tracer: Tracer) -> SSAValue:
        """Returns the SSA value of `tracer`, after checking that it is still in scope."""
        self.check_scope(tracer)
        return tracer.value

    def check_scope(self, tracer: Tracer) -> None:
        """Raises an error unless `tracer` belongs to a body that is open in this trace."""
        tracer.check_alive()
        if tracer.body not in self._bodies:
            raise InvalidInputError(
                f"a traced {tracer.spec} escaped from {tracer.body.description}"
            )

    def add(self, op: _Op) -> _Op:
        """Appends an op whose results have types, with its source line and its placement."""
        kind = node_of(op).op.removeprefix("onnx.")
        op.location = (self.node or Node(user_line(), kind)).location()
        block = self._bodies[-1].block
        if self.host_scope is None:
            if device := current_device.get():
                op.attributes[DEVICE] = Int(device)
        elif self.host_scope.block is block:
            self.host_scope.ops.append(op)
        block.add_op(op)
        return op

    def apply(self, op_type: str, *operands: Tracer, **properties: Any) -> Tracer:
        """Appends the ONNX op `op_type`, and returns its one result with an inferred type."""
        inputs = self.builder.wrap(map(self.use, operands))
        try:
            return self.wrap(self.builder.op(op_type, *inputs, **properties).ssa)
        except VerifyException as error:
            raise InvalidInputError(f"{Node(user_line(), op_type)}: {error}") from None


class _TraceBuilder(Builder):
    """Builds typed ops, and leaves it to a trace to give each its block and its location."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(Block(), UnknownLoc(), Inference())
        self._trace = weakref.proxy(trace)  # a circle would keep the trace's constants alive

    def insert(self, op: Operation) -> None:
        for result in op.results:
            check_shape(spec_of(result).shape, is_held=self._trace.backend == "cpu")
        self._trace.add(op)


def current_trace() -> Trace | None:
    """Returns the trace that this thread is recording, if any."""
    return _current.get()


def active_trace() -> Trace:
    """Returns the current trace, for callers that run only while there is one."""
    trace = _current.get()
    assert trace is not None
    return trace


def user_line() -> str:
    """Returns "file:line" of the innermost stack frame outside the frontends."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
