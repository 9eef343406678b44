"""Chooses whether a program's fast run has compiled kernels."""

import os
import warnings
from functools import cache

from xdsl.dialects.builtin import ModuleOp

from ...dialects.vertex import CycleCountOp
from ...errors import CompileWarning, InvalidInputError
from ...utils.collector import collector_paused
from ...utils.engines import ENGINES
from ..overflow import OverflowCheck
from ..work import work_of
from .run import FastProgram

_SETTING = "IPUC_ENGINE"
_LEAST_PROGRAM_WORK = 50_000_000
"""A program with less takes numpy about a millisecond, and is not worth loading LLVM for."""
_LEAST_OP_WORK = 100_000


def chosen_engine(engine: str | None) -> str:
    """Returns `engine`, or else the one that the environment names, or else "auto"."""
    name, chosen = ("engine", engine) if engine is not None else (_SETTING, os.getenv(_SETTING))
    if engine is None and not chosen:
        return "auto"
    if chosen is None or chosen not in ENGINES:
        raise InvalidInputError(f"{name} must be one of {', '.join(ENGINES)}, not {chosen!r}")
    return chosen


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"the run is slower, as it has only numpy: {reason}", CompileWarning, 2)


def fast_program(module: ModuleOp, engine: str, check: OverflowCheck) -> FastProgram:
    """Returns the fast run of `module` on one of the `ENGINES`."""
    is_wanted = engine == "native" or (engine == "auto" and work_of(module) >= _LEAST_PROGRAM_WORK)
    # Compiled kernels reorder the ops, and the cycle counter would show it.
    if not is_wanted or check == "all" or any(isinstance(op, CycleCountOp) for op in module.walk()):
        return FastProgram(module, check)

    with collector_paused():
        from ..kernels.code.machine import CompilerError, host_machine
        from ..kernels.compiler import GroupCompiler

        try:
            least_work = _LEAST_OP_WORK if engine == "auto" else 0
            compiler = GroupCompiler(host_machine(), least_work, check != "none")
            return FastProgram(module, check, compiler)
        except CompilerError as error:
            _warn_once(str(error))
    return FastProgram(module, check)
