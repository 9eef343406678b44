"""A typed builder of LLVM IR, with which a kernel reads like the loop nest that it is.

    x, y = b.pointer("x", FLOAT32), b.pointer("y", FLOAT32)
    for i in b.range(0, b.integer("size"), 8):
        y.store(i, x.load(i, 8) * 2 + 1)

Python's own loops unroll, and `b.range` emits one. The builder writes text, as `llvmlite.ir` has
neither types nor operators.
"""

import struct
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from ....target.dtypes import BOOL, INT32, INT64, UINT8, DType

Operand: TypeAlias = "Value | float"
"""A value, or a Python number, which takes the type of the values beside it."""

_FLOATS = {2: "half", 4: "float", 8: "double"}
_ALIGNMENT = 64
TABLE_LANES = 16
SECOND = "second"
"""The argument that locates a second kernel's address among the arguments. Its own follow."""


@cache
def _type(dtype: DType, lanes: int = 1) -> str:
    bits = 1 if dtype == BOOL else 8 * dtype.itemsize
    element = _FLOATS[dtype.itemsize] if dtype.kind == "f" else f"i{bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _by_kind(dtype: DType, floating: str, signed: str, unsigned: str | None = None) -> str:
    return {"f": floating, "i": signed}.get(dtype.kind, unsigned or signed)


@dataclass(eq=False, slots=True)
class Value:
    """A scalar, or a vector of `lanes` elements. Comparisons of NaN are false."""

    b: "Builder"
    name: str
    dtype: DType
    lanes: int = 1

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a kernel branches with `when` or `select`")

    @property
    def type(self) -> str:
        return _type(self.dtype, self.lanes)

    def _binary(self, other: Operand, *opcodes: str, is_test: bool = False) -> "Value":
        x, y = self.b.unify(self, other)
        text = f"{_by_kind(x.dtype, *opcodes)} {x}, {y.name}"
        return self.b.value(text, BOOL if is_test else x.dtype, x.lanes)

    def __add__(self, other: Operand) -> "Value":
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> "Value":
        return self._binary(other, "fsub", "sub")

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Value":
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> "Value":
        return self._binary(other, "fdiv", "")

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __divmod__(self, other: Operand) -> tuple["Value", "Value"]:
        """Divides integers that are not negative."""
        return self._binary(other, "", "udiv"), self._binary(other, "", "urem")

    def __neg__(self) -> "Value":
        text = _by_kind(self.dtype, f"fneg {self}", f"sub {self.like(0)}, {self.name}")
        return self.b.value(text, self.dtype, self.lanes)

    def __and__(self, other: Operand) -> "Value":
        return self._binary(other, "", "and")

    def __or__(self, other: Operand) -> "Value":
        return self._binary(other, "", "or")

    def __xor__(self, other: Operand) -> "Value":
        return self._binary(other, "", "xor")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __lshift__(self, other: Operand) -> "Value":
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> "Value":
        return self._binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Operand) -> "Value":
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult", is_test=True)

    def __le__(self, other: Operand) -> "Value":
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule", is_test=True)

    def __gt__(self, other: Operand) -> "Value":
        return self._binary(other, "fcmp ogt", "icmp sgt", "icmp ugt", is_test=True)

    def __ge__(self, other: Operand) -> "Value":
        return self._binary(other, "fcmp oge", "icmp sge", "icmp uge", is_test=True)

    def equals(self, other: Operand) -> "Value":
        return self._binary(other, "fcmp oeq", "icmp eq", is_test=True)

    def like(self, number: float) -> "Value":
        """Returns a constant of this value's type."""
        return self.b.constant(number, self.dtype, self.lanes)

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        """Returns, for each lane of this condition, one operand or the other."""
        x, y = self.b.unify(if_true, if_false, lanes=self.lanes)
        return self.b.value(f"select {self}, {x}, {y}", x.dtype, x.lanes)

    def intrinsic(self, name: str, *others: Operand) -> "Value":
        """Returns `llvm.<name>` of this value and `others`, which all have the result's type."""
        x, *rest = self.b.unify(self, *others)
        text = f"call {x.type} @llvm.{name}({', '.join(map(str, (x, *rest)))})"
        return self.b.value(text, x.dtype, x.lanes)

    def fma(self, factor: Operand, addend: Operand) -> "Value":
        """Returns `self * factor + addend`, rounded once."""
        return self.intrinsic("fma", factor, addend)

    def at_most(self, limit: Operand) -> "Value":
        """Returns the lesser of the two. A NaN in this value stays."""
        return (self > limit).select(limit, self)

    def _convert(self, opcode: str, dtype: DType) -> "Value":
        return self.b.value(f"{opcode} {self} to {_type(dtype, self.lanes)}", dtype, self.lanes)

    def bits_as(self, dtype: DType) -> "Value":
        """Returns the same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.b.value(f"bitcast {self} to {_type(dtype, lanes)}", dtype, lanes)

    def to(self, dtype: DType) -> "Value":
        """Converts as C does. A float that is out of an integer's range gives any integer."""
        source = self.dtype
        if dtype == source:
            return self
        if dtype == BOOL:
            return ~self.equals(0)
        if dtype.kind == "f" and source.kind != "f":
            return self._convert(_by_kind(source, "", "sitofp", "uitofp"), dtype)
        if source.kind == "f" and dtype.kind != "f":
            integer = self._convert(_by_kind(dtype, "", "fptosi", "fptoui"), dtype)
            return self.b.value(f"freeze {integer}", dtype, self.lanes)
        if source == BOOL or dtype.itemsize > source.itemsize:
            return self._convert(_by_kind(source, "fpext", "sext", "zext"), dtype)
        if dtype.itemsize < source.itemsize:
            return self._convert(_by_kind(source, "fptrunc", "trunc"), dtype)
        return self.bits_as(dtype)

    def any(self) -> "Value":
        """Returns whether this condition holds in any lane."""
        if self.lanes == 1:
            return self
        return self.b.value(f"call i1 @llvm.vector.reduce.or({self})", BOOL)

    def lane(self, number: int) -> "Value":
        if self.lanes == 1:
            return self
        return self.b.value(f"extractelement {self}, i32 {number}", self.dtype)

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """Returns a vector of the given lanes. Those of `other` follow this value's own."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        mask = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        second = f"{self.type} poison" if other is None else other
        text = f"shufflevector {self}, {second}, {mask}"
        return self.b.value(text, self.dtype, len(lanes))

    def look_up(self, index: "Value") -> "Value":
        """Returns the lanes of this table of 16 words that the low four bits of `index` name."""
        text = f"call {index.type} @llvm.x86.avx512.permvar.si.512({self.bits_as(INT32)}, {index})"
        return self.b.value(text, INT32, TABLE_LANES).bits_as(self.dtype)

    def add_products(self, unsigned: "Value", signed: "Value") -> "Value":
        """Adds four products of bytes to each int32. It takes 4, 8 or 16 lanes, and VNNI."""
        name = f"llvm.x86.avx512.vpdpbusd.{32 * self.lanes}"
        text = f"call {self.type} @{name}({self}, {unsigned}, {signed})"
        return self.b.value(text, INT32, self.lanes)

    def splat(self, lanes: int) -> "Value":
        """Returns a vector with this scalar in each lane."""
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"a {self.type} cannot have {lanes} lanes"
        text = f"insertelement {_type(self.dtype, lanes)} poison, {self}, i32 0"
        return self.b.value(text, self.dtype, lanes).shuffle([0] * lanes)


@dataclass(eq=False, slots=True)
class Pointer:
    """The address of an array. Indices count elements, and a bool takes a byte."""

    b: "Builder"
    name: str
    dtype: DType

    @property
    def _stored(self) -> DType:
        return UINT8 if self.dtype == BOOL else self.dtype

    def __add__(self, index: Operand) -> "Pointer":
        (offset,) = self.b.unify(index)
        text = f"getelementptr {_type(self._stored)}, ptr {self.name}, {offset}"
        return Pointer(self.b, self.b.assign(text), self.dtype)

    def __getitem__(self, index: Operand) -> Value:
        return self.load(index)

    def load(self, index: Operand, lanes: int = 1, step: Value | None = None) -> Value:
        """Loads `lanes` elements, which are neighbours unless there is a `step` between them."""
        first = self + index
        if step is not None:
            return self.b.vector([first[step * lane] for lane in range(lanes)])
        text = f"load {_type(self._stored, lanes)}, ptr {first.name}, align 1"
        return self.b.value(text, self._stored, lanes).to(self.dtype)

    def store(self, index: Operand, value: Value, step: Value | None = None) -> None:
        """Stores the lanes of `value`, as `load` finds them."""
        assert value.dtype == self.dtype, f"cannot store a {value.dtype} as a {self.dtype}"
        first = self + index
        if step is None:
            self.b.emit(f"store {value.to(self._stored)}, ptr {first.name}, align 1")
            return
        for lane in range(value.lanes):
            first.store(step * lane, value.lane(lane))

    def prefetch(self) -> None:
        """Asks for this address in the second-level cache. Any address will do."""
        self.b.emit(f"call void @llvm.prefetch(ptr {self.name}, i32 0, i32 2, i32 1)")

    def acquire(self) -> Value:
        """Loads the int64 that another thread released, and so sees that thread's stores."""
        return self.b.value(f"load atomic i64, ptr {self.name} acquire, align 8", INT64)

    def release(self, value: Operand) -> None:
        self.b.emit(f"store atomic {self.b.unify(value)[0]}, ptr {self.name} release, align 8")

    def add_atomically(self, value: Value) -> None:
        self.b.assign(f"atomicrmw add ptr {self.name}, {value} acq_rel")

    def replace_atomically(self, old: Value, new: Value) -> Value:
        """Stores `new` if the int64 is still `old`, and returns whether it was."""
        pair = self.b.assign(f"cmpxchg ptr {self.name}, {old}, {new} acq_rel acquire")
        return self.b.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)


class Variable:
    """A value that changes, such as a sum. LLVM keeps it in a register."""

    def __init__(self, initial: Value) -> None:
        self._initial, self._slot = initial, initial.b.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        x = self._initial
        return x.b.value(f"load {x.type}, ptr {self._slot}", x.dtype, x.lanes)

    @value.setter
    def value(self, new: Operand) -> None:
        b = self._initial.b
        b.emit(f"store {b.unify(new, self._initial)[0]}, ptr {self._slot}")


class Builder:
    """Writes one function, `void (i64* arguments, i64 task)`."""

    def __init__(self, architecture: Literal["x86", "arm"], features: Collection[str]) -> None:
        self.architecture = architecture
        self.has_look_up = "+avx512f" in features
        """Whether `Value.look_up` can be used."""
        self.task = Value(self, "%task", INT64)
        """The number of the piece of work that this call is to do."""
        self.parameters: list[str] = []
        """The names of the arguments, in their order."""
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._tallies: dict[tuple[str, int], Variable] = {}

    def function(self, name: str) -> str:
        """Ends the function, and returns its text."""
        for (argument, lanes), tally in self._tallies.items():
            counts = tally.value
            with self.when((counts > 0).any()):
                total = sum((counts.lane(n) for n in range(1, lanes)), counts.lane(0))
                self._argument(argument).add_atomically(total.to(INT64))
        vectors = '"min-legal-vector-width"="512" "no-builtins"'
        head = f"define void @{name}(ptr %arguments, i64 %task) nounwind {vectors} {{"
        return "\n".join((head, *self._stack, *self._lines, "ret void", "}"))

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        """Emits an instruction, and returns the name of its result."""
        name = f"%{self._name()}"
        self.emit(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def constant(self, number: float, dtype: DType = INT64, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            text = str(int(number) & 1 if dtype == BOOL else int(number))
        return Value(self, text if lanes == 1 else f"splat ({_type(dtype)} {text})", dtype, lanes)

    def vector(self, scalars: Sequence[Value]) -> Value:
        vector = scalars[0].splat(len(scalars))
        for lane, scalar in enumerate(scalars[1:], 1):
            text = f"insertelement {vector}, {scalar}, i32 {lane}"
            vector = self.value(text, vector.dtype, vector.lanes)
        return vector

    def unify(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Returns the operands as values of one type. Numbers alone are int64."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype = values[0].dtype if values else INT64
        assert all(x.dtype == dtype for x in values), f"types differ: {list(map(str, values))}"
        lanes = max((lanes, *(x.lanes for x in values)))
        return [
            x.splat(lanes) if isinstance(x, Value) else self.constant(x, dtype, lanes)
            for x in operands
        ]

    def _argument(self, name: str) -> Pointer:
        if name not in self.parameters:
            self.parameters.append(name)
        return Pointer(self, "%arguments", INT64) + self.parameters.index(name)

    def integer(self, name: str) -> Value:
        """Returns the int64 argument of this name."""
        return self._argument(name)[0]

    def tally(self, argument: str, condition: Value) -> None:
        """Counts the lanes in which `condition` holds. Each task adds its count to `argument`."""
        if (key := (argument, condition.lanes)) not in self._tallies:
            body, self._lines = self._lines, self._stack  # it starts at 0 outside all loops
            self._tallies[key] = Variable(self.constant(0, INT32, condition.lanes))
            self._lines = body
        self._tallies[key].value += condition.to(INT32)

    def pointer(self, address: str | Value, dtype: DType = INT64) -> Pointer:
        """Returns the array at an address, which is a value or the name of an argument."""
        address = self.integer(address) if isinstance(address, str) else address
        return Pointer(self, self.assign(f"inttoptr {address} to ptr"), dtype)

    def allocate(self, type_: str) -> str:
        name = f"%{self._name()}"
        self._stack.append(f"{name} = alloca {type_}, align {_ALIGNMENT}")
        return name

    def array(self, dtype: DType, size: int) -> Pointer:
        """Returns a new array on the stack."""
        return Pointer(self, self.allocate(f"[{size} x {_type(dtype)}]"), dtype)

    def call(self, address: Value, *arguments: Value | Pointer) -> None:
        """Calls the function at `address`, and ignores any result."""
        given = (f"ptr {x.name}" if isinstance(x, Pointer) else str(x) for x in arguments)
        self.emit(f"call void {self.pointer(address).name}({', '.join(given)})")

    def call_second(self, data: Pointer) -> None:
        """Calls the call's second kernel, with the address of `data` as its task."""
        second = Pointer(self, "%arguments", INT64) + self.integer(SECOND)
        self.call(second[0], second + 1, self.value(f"ptrtoint ptr {data.name} to i64", INT64))

    def pause(self) -> None:
        """Tells the CPU that the thread is spinning."""
        hint = "x86.sse2.pause()" if self.architecture == "x86" else "aarch64.hint(i32 1)"
        self.emit(f"call void @llvm.{hint}")

    def _enter(self, label: str) -> None:
        self.emit(f"br label %{label}\n{label}:")

    def _continue_if(self, condition: Value, otherwise: str) -> None:
        label = self._name()
        self.emit(f"br {condition}, label %{label}, label %{otherwise}\n{label}:")

    @contextmanager
    def when(self, condition: Value) -> Generator[None]:
        """Runs the body if the scalar `condition` holds."""
        end = self._name()
        self._continue_if(condition, end)
        yield
        self._enter(end)

    @contextmanager
    def repeat(self) -> Generator[Variable]:
        """Runs the body, and again for as long as it sets the variable that it is given."""
        body = self._name()
        self._enter(body)
        again = Variable(self.constant(False, BOOL))
        yield again
        self._continue_if(~again.value, body)

    def range(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """Emits a loop around the body of a `for` statement. `start` must be less than `stop`."""
        counter = Variable(self.unify(start)[0])
        with self.repeat() as again:
            yield (index := counter.value)
            counter.value = following = index + step
            again.value = following < stop
