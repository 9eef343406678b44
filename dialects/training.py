"""What a module records about its training, beside the roles of its ports."""

import warnings
from collections.abc import Hashable, Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from ..errors import CompileWarning
from ..utils import patterns
from .attributes import Texts
from .ports import ports_of

GRADIENT_MARKER = "ipu.tap"
"""The attribute that makes an `onnx.Sum` of one operand a gradient marker for the named tensor."""
SUBGRAPH_WEIGHT = "ipu.weight"
"""The attribute that names the initializer of a subgraph for which an `onnx.Constant` stands."""
HAS_BACKWARD_PASS = "ipu.has_backward_pass"
"""The module attribute that `ipu-differentiate` sets."""
RECOMPUTED_NODES = "ipu.recomputed_nodes"
"""The module attribute that lists the nodes of which `ipu-recompute` repeats an op."""
RECOMPUTED = "ipu.recomputed"
"""The attribute of an op's second run, which keeps `ipu-cse` from merging it with the first."""


def second_run(op: Operation, operands: Sequence[SSAValue]) -> Operation:
    """Returns a marked copy of `op` that reads `operands`, with the same node and IPU."""
    copy = op.clone(dict(zip(op.operands, operands, strict=True)))
    copy.location, copy.attributes[RECOMPUTED] = op.location, UnitAttr()
    return copy


def first_runs(block: Block) -> dict[SSAValue, SSAValue]:
    """Returns, for each result of a second run in `block`, the equal result of the first."""
    seen, firsts = dict[Hashable, Operation](), dict[SSAValue, SSAValue]()
    for op in block.ops if any(RECOMPUTED in op.attributes for op in block.ops) else ():
        operands = tuple(firsts.get(x, x) for x in op.operands)
        first = seen.setdefault((type(op), operands, frozenset(op.properties.items())), op)
        if first is not op and RECOMPUTED in op.attributes:
            firsts.update(zip(op.results, first.results, strict=True))
    return firsts


def record_names(module: ModuleOp, key: str, names: Iterable[str]) -> None:
    """Stores the `names` of nodes, sorted, in the module attribute `key`, unless there are none."""
    if ordered := sorted(names):
        module.attributes[key] = Texts.of(ordered)


def recorded_names(module: ModuleOp, key: str) -> set[str]:
    """Returns the names that `record_names` stored under `key`."""
    recorded = module.attributes.get(key)
    return set(recorded.data) if isinstance(recorded, Texts) else set()


class WeightNames:
    """Some of a module's weights, to be matched by patterns. A tied one has all its names."""

    def __init__(self, module: ModuleOp, weights: Iterable[str]) -> None:
        self._weights = {name: name for name in weights}
        for name, port in ports_of(module).items():
            self._weights |= dict.fromkeys(port.tied if name in self._weights else (), name)

    def matching(self, pattern: str) -> list[str]:
        """Returns the weights that `pattern` matches, in order."""
        return sorted({self._weights[name] for name in patterns.matching(pattern, self._weights)})

    def select(self, given: Iterable[str], option: str, what: str = "weight") -> set[str]:
        """Returns the weights that any pattern matches, and raises for one that matches none."""
        return {self._weights[x] for x in patterns.select(given, self._weights, option, what)}


def warn_untrained(names: Iterable[str], cause: str) -> None:
    """Warns that the weights `names`, if there are any, will not learn. `cause` precedes them."""
    if listed := ", ".join(map(repr, sorted(names))):
        message = f"{cause} these weights, so they will not learn: {listed}"
        warnings.warn(f"{message}. If that is meant, list them in frozen", CompileWarning, 2)
