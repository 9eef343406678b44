"""The execution strategies, which give each block its IPU."""

# pyright: basic, reportMissingImports=false

from collections.abc import Iterable
from typing import Any, Self

from .enums import AutoStage, Liveness
from .errors import require


class Stage:
    """Blocks that run together, by their names."""

    def __init__(self, *block_ids: str) -> None:
        require(all(isinstance(x, str) for x in block_ids), "a block's name must be a string")
        self.blocks = block_ids
        self._ipu: int | None = None

    def ipu(self, ipu: int) -> Self:
        require(isinstance(ipu, int) and ipu >= 0, f"there is no IPU {ipu!r}")
        self._ipu = ipu
        return self


class Phase:
    """Stages that run at once. Names of blocks form one stage."""

    def __init__(self, *arg: Any) -> None:
        given = arg[0] if len(arg) == 1 and isinstance(arg[0], list | tuple) else arg
        self.stages = list(given) if all(isinstance(x, Stage) for x in given) else [Stage(*given)]

    def stage(self, idx: int) -> Stage:
        return self.stages[idx]

    def ipus(self, *ipus: int) -> Self:
        require(len(ipus) == len(self.stages), f"the phase has {len(self.stages)} stages")
        for stage, ipu in zip(self.stages, ipus, strict=True):
            stage.ipu(ipu)
        return self


class Strategy:
    """Stages in their order, or a rule for making a stage of each block."""

    def __init__(self, stages: Iterable[Stage], auto: AutoStage | None = None) -> None:
        self._stages, self._auto = list(stages), auto
        names = [name for stage in self._stages for name in stage.blocks]
        require(len(set(names)) == len(names), "a block cannot be in two stages")

    def stage(self, block_id: str) -> Stage:
        found = [stage for stage in self._stages if block_id in stage.blocks]
        require(found, f"no stage of the execution strategy has the block {block_id!r}")
        return found[0]

    def ipu_of(self, block_id: str, ipu_id: int | None, earlier: int) -> int:
        """Returns the IPU of a new block that asks for `ipu_id`, and has `earlier` ones."""
        if self._auto is None:
            stage = self.stage(block_id)
            choices = stage._ipu, ipu_id, self._stages.index(stage)
        else:
            is_numbered = self._auto == AutoStage.AutoIncrement
            require(is_numbered or ipu_id is not None, f"the block {block_id!r} needs an ipu_id")
            choices = ipu_id, earlier + 1
        return next(choice for choice in choices if choice is not None)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._auto or [x.blocks for x in self._stages]})"


class _StagedExecution(Strategy):
    def __init__(self, *args: Any) -> None:
        """Takes stages, names of blocks or lists of names, or else one `AutoStage`."""
        if not args or isinstance(args[0], AutoStage):
            super().__init__((), args[0] if args else AutoStage.SameAsIpu)
            return
        named = (x if isinstance(x, Stage | list | tuple) else [x] for x in args)
        super().__init__(x if isinstance(x, Stage) else Stage(*x) for x in named)


class PipelinedExecution(_StagedExecution):
    """The stages work at once, each on another micro-batch."""


class ShardedExecution(_StagedExecution):
    """The stages take turns."""


class PhasedExecution(Strategy):
    """The phases take turns on the same IPUs, and their weights wait off the chip."""

    def __init__(self, *phases: Any) -> None:
        self._phases = [x if isinstance(x, Phase) else Phase(x) for x in phases]
        super().__init__(stage for phase in self._phases for stage in phase.stages)

    def phase(self, phase: int) -> Phase:
        return self._phases[phase]

    def useSeparateBackwardPhase(self, use: bool = True) -> Self:
        return self


class SerialPhasedExecution(PhasedExecution):
    """Phases on one IPU, or on one group of them."""

    def setTensorsLiveness(self, liveness: Liveness) -> Self:
        require(isinstance(liveness, Liveness), f"expected a Liveness, not {liveness!r:.60}")
        return self


class ParallelPhasedExecution(PhasedExecution):
    """Phases that alternate between the even and the odd IPUs."""

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> Self:
        return self

    def ipu_of(self, block_id: str, ipu_id: int | None, earlier: int) -> int:
        ipu, stage = super().ipu_of(block_id, ipu_id, earlier), self.stage(block_id)
        number = next(n for n, phase in enumerate(self._phases) if stage in phase.stages)
        require((ipu - number) % 2 == 0, f"phase {number} and its IPU, {ipu}, differ in parity")
        return ipu
