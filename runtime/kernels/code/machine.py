"""The CPUs that kernels are compiled for, and the compiler, which alone imports llvmlite."""

import ctypes
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Literal, NamedTuple

from .builder import Builder

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_KERNELS_PER_ENGINE = 512
"""After so many, a new engine takes over, and the old one lasts only while programs use it."""


class CompilerError(Exception):
    """LLVM cannot be loaded, or cannot compile for this machine."""


class Machine(NamedTuple):
    """A CPU, as LLVM names it, and its vector registers."""

    architecture: Literal["x86", "arm"]
    triple: str
    cpu: str
    features: str
    """LLVM's list, such as "+avx2,-avx512f". A kernel names only instructions that are in it."""
    lanes: int
    """How many float32 a register holds."""
    registers: int
    optimises: bool = True
    """Without this, LLVM takes a quarter of the time, and gives slower code with equal results."""

    @property
    def multiplies_bytes(self) -> bool:
        """Whether one instruction adds four products of bytes to an int32, as VNNI's does."""
        return not {"+avx512vnni", "+avxvnni"}.isdisjoint(self.features.split(","))


class Kernel(ABC):
    """A function of machine code. Subclasses are frozen dataclasses of what specialises it."""

    @abstractmethod
    def emit(self, b: Builder) -> None:
        """Writes the body, which does the one task `b.task`."""


class Compiled(NamedTuple):
    """A kernel in this process's memory. Whoever uses its address must keep this object."""

    address: int
    parameters: tuple[str, ...]
    engine: object
    """LLVM's owner of the code, which frees it when the last of its kernels is dropped."""

    def __call__(self, arguments: int, task: int) -> None:
        """Runs the kernel on the arguments at an address, without the global interpreter lock."""
        _SIGNATURE(self.address)(arguments, task)


@cache
def _llvm() -> Any:
    try:
        llvm = import_module("llvmlite.binding")
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        llvm.check_jit_execution()
    except (ImportError, OSError, RuntimeError) as error:
        raise CompilerError(f"llvmlite cannot be loaded: {error}") from error
    return llvm


@cache
def host_machine() -> Machine:
    """Returns the CPU that this process runs on."""
    llvm = _llvm()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64", "arm64")):
        return Machine("arm", triple, cpu, "+neon", lanes=4, registers=32)
    features = llvm.get_host_cpu_features() if triple.startswith("x86_64") else dict[str, bool]()
    if not all(map(features.get, ("avx2", "fma", "f16c"))):
        raise CompilerError(f"the kernels need AVX2 or NEON, which this CPU ({cpu}) lacks")
    vectors = (16, 32) if features.get("avx512vl") else (8, 16)
    named = ",".join(f"{'+' if has else '-'}{name}" for name, has in features.items())
    return Machine("x86", triple, cpu, named, *vectors)


class _Compiler:
    """LLVM's optimiser and code generator for one machine."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._target = _llvm().Target.from_triple(machine.triple)
        self.generator = self._new_generator()
        # The kernels are vectorised and unrolled by hand, so a few passes do.
        self._passes = _llvm().create_new_module_pass_manager()
        self._passes.add_sroa_pass()
        if machine.optimises:
            self._passes.add_instruction_combine_pass()
            self._passes.add_simplify_cfg_pass()
        self._engine: Any = None
        self.loaded: dict[Kernel, Compiled] = {}

    def _new_generator(self) -> Any:
        machine = self._machine
        return self._target.create_target_machine(
            machine.cpu, machine.features, opt=int(machine.optimises), jit=True
        )

    def module(self, kernels: Mapping[str, Kernel]) -> tuple[Any, list[tuple[str, ...]]]:
        """Returns an optimised module with a function of each name, and their parameters."""
        llvm, features = _llvm(), self._machine.features.split(",")
        builders = {name: Builder(self._machine.architecture, features) for name in kernels}
        for name, kernel in kernels.items():
            kernel.emit(builders[name])
        module = llvm.parse_assembly("\n".join(b.function(name) for name, b in builders.items()))
        module.triple, module.data_layout = self._machine.triple, str(self.generator.target_data)
        module.verify()
        options = llvm.create_pipeline_tuning_options()
        self._passes.run(module, llvm.create_pass_builder(self.generator, options))
        return module, [tuple(b.parameters) for b in builders.values()]

    def load(self, kernels: Sequence[Kernel]) -> list[Compiled]:
        found = {kernel: self.loaded.get(kernel) for kernel in kernels}
        if missing := [kernel for kernel, compiled in found.items() if compiled is None]:
            self._compile(missing)
        return [found[kernel] or self.loaded[kernel] for kernel in kernels]

    def _compile(self, kernels: Sequence[Kernel]) -> None:
        if len(self.loaded) >= _KERNELS_PER_ENGINE:
            self._engine, self.loaded = None, {}
        named = {f"{type(x).__name__}{n}": x for n, x in enumerate(kernels, len(self.loaded))}
        module, parameters = self.module(named)
        if self._engine is None:
            self._engine = _llvm().create_mcjit_compiler(module, self._new_generator())
        else:
            self._engine.add_module(module)
        self._engine.finalize_object()
        for (name, kernel), own in zip(named.items(), parameters, strict=True):
            self.loaded[kernel] = Compiled(
                self._engine.get_function_address(name), own, self._engine
            )


_compiler = cache(_Compiler)
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def compile_kernels(kernels: Sequence[Kernel], machine: Machine) -> list[Compiled]:
    """Returns each kernel as machine code, which is compiled again only if it was forgotten."""
    with _LOCK:
        try:
            return _compiler(machine).load(kernels)
        except RuntimeError as error:
            raise CompilerError(f"LLVM cannot compile a kernel: {error}") from error


def assembly(kernel: Kernel, machine: Machine) -> str:
    """Returns the assembly of `kernel` for any machine, which need not be this one."""
    with _LOCK:
        compiler = _compiler(machine)
        return compiler.generator.emit_assembly(compiler.module({"kernel": kernel})[0])
