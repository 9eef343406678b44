"""The options of a compilation, declared once for Python and for the command line.

To add one, add a field to `Options`. It becomes an argument of `ipuc.compile` and a flag of each
command, and a pass that has a field of the same name receives its value.
"""

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, cast

from ..errors import InvalidInputError
from ..target import TARGETS, Target
from ..target.chip import MOST_REPLICAS
from .target_file import find_target

if TYPE_CHECKING:
    from ..passes.optimizers import Optimizer
    from .pipeline import Pipeline

MOST_IPUS = 256


@dataclass(frozen=True)
class Declaration:
    flag: str | None
    """None where no single flag stands for the option."""
    help: str
    check: Callable[[Any], Any]
    """Returns the value in its normal form, or raises ValueError."""
    parse: Callable[[str], Any] = str
    """Reads the text after the flag, or raises ValueError."""
    metavar: str | None = None
    repeats: Literal["list", "mapping"] | None = None
    """How a repeated flag is collected. A mapping is given as NAME=VALUE."""
    phase: str | None = None
    """The last phase that heeds the option. IR that is past it cannot take the option."""


def _declare(*arguments: Any, **keywords: Any) -> dict[str, Declaration]:
    return {"declaration": Declaration(*arguments, **keywords)}


def _integer(value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"expected an integer of at least {minimum}, not {value!r}")
    return operator.index(value)


def _items(value: Any, example: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError(f"expected something like {example}, not {value!r}")
    return list(cast(Iterable[Any], value))


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(map(_integer, _items(value, "(1, 3, 224, 224)")))


def _parse_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace(",", "x").split("x"))) if text else ()


def _names(value: Any) -> tuple[str, ...]:
    names = _items(value, '["a", "b"]')
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"a name must be a string, not {name!r}")
    return tuple(dict.fromkeys(names))


def _by_name(check: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def check_each(value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a dict, not {value!r}")
        given = cast(Mapping[str, Any], value)
        return {name: check(given[name]) for name in _names(given)}

    return check_each


def _one_of(*choices: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
            raise ValueError(f"expected {' or '.join(map(repr, choices))}, not {value!r}")
        return value

    return check


def _count(value: Any, most: int) -> int:
    if (count := _integer(value, minimum=1)) > most:
        raise ValueError(f"expected at most {most}, not {count}")
    return count


def _share(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"expected a number from 0 to 1, not {value!r}")
    return float(value)


def check_seed(value: Any) -> int:
    if (seed := _integer(value)) >= 2**64:
        raise ValueError(f"expected an integer below 2**64, not {seed}")
    return seed


def _name(value: Any) -> str:
    return _names([value])[0]


def _positive(value: Any) -> float:
    is_real = not isinstance(value, bool) and isinstance(value, numbers.Real)
    if not is_real or not 0 < float(value) < math.inf:
        raise ValueError(f"expected a positive number, not {value!r}")
    return float(value)


def _optimizer(value: Any) -> "Optimizer":
    from ..passes.optimizers import Optimizer, parse_optimizer  # it imports xDSL

    if isinstance(value, str):
        return parse_optimizer(value)
    if not isinstance(value, Optimizer):
        raise ValueError(f"expected something like ipuc.SGD(0.01), not {value!r}")
    return value


def _pipeline(value: Any) -> "Pipeline":
    from .pipeline import Pipeline  # it imports xDSL, which `ipuc --help` need not

    if not isinstance(value, Pipeline):
        raise ValueError(f"expected ipuc.pipeline() or an edit of it, not {value!r}")
    return value


@dataclass(frozen=True)
class Options:
    dims: Mapping[str, int] = field(
        default_factory=dict[str, Any],
        metadata=_declare(
            "--dim",
            "The value of a named dimension.",
            _by_name(_integer),
            int,
            "NAME=N",
            repeats="mapping",
            phase="onnx",
        ),
    )
    shapes: Mapping[str, tuple[int, ...]] = field(
        default_factory=dict[str, Any],
        metadata=_declare(
            "--shape",
            "The shape of an input.",
            _by_name(_shape),
            _parse_shape,
            "NAME=1x3x8x8",
            repeats="mapping",
        ),
    )
    outputs: tuple[str, ...] = field(
        default=(),
        metadata=_declare(
            "--output-tensor",
            "An inner tensor to return beside the model's outputs.",
            _names,
            metavar="NAME",
            repeats="list",
        ),
    )
    target: Target | None = field(
        default=None,
        metadata=_declare(
            "--target",
            f"{', '.join(TARGETS)} or a TOML file. The default is mk2, or what the IR records.",
            find_target,
            metavar="CHIP",
        ),
    )
    tiles: int | None = field(
        default=None,
        metadata=_declare(
            "--tiles", "Use only this many tiles.", partial(_integer, minimum=1), int, "N"
        ),
    )
    ipus: int = field(
        default=1,
        metadata=_declare(
            "--ipus",
            "Cut the model across this many IPUs.",
            partial(_count, most=MOST_IPUS),
            int,
            "N",
            phase="ipu",
        ),
    )
    remote_weights: bool = field(
        default=False,
        metadata=_declare(
            "--remote-weights/--no-remote-weights",
            "Keep the weights off the chip, and load each just before it is used.",
            _one_of(True, False),
            phase="ipu",
        ),
    )
    replicas: int = field(
        default=1,
        metadata=_declare(
            "--replicas",
            "Run this many copies, each on its own slice of a new first axis of the inputs.",
            partial(_count, most=MOST_REPLICAS),
            int,
            "N",
            phase="ipu",
        ),
    )
    precision: str = field(
        default="float32",
        metadata=_declare(
            "--precision",
            "float16 converts a float32 model, and keeps its inputs and outputs as they are.",
            _one_of("float32", "float16"),
            metavar="float32|float16",
            phase="ipu",
        ),
    )
    partials: str = field(
        default="float32",
        metadata=_declare(
            "--partials",
            "The type in which float16 products are summed.",
            _one_of("float32", "float16"),
            metavar="float32|float16",
            phase="ipu",
        ),
    )
    half_partials: tuple[str, ...] = field(
        default=(),
        metadata=_declare(
            "--half-partials",
            "A node whose float16 products are summed in float16, whatever --partials says.",
            _names,
            metavar="NODE",
            repeats="list",
            phase="ipu",
        ),
    )
    memory_share: float = field(
        default=0.6,
        metadata=_declare(
            "--memory-share",
            "The share of a tile for one op's temporaries. It is lowered if the model won't fit.",
            _share,
            float,
            "SHARE",
            phase="vertex",
        ),
    )
    host_fallback: bool = field(
        default=True,
        metadata=_declare(
            "--host-fallback/--no-host-fallback",
            "Whether an op that the tiles cannot run may go to the host.",
            _one_of(True, False),
        ),
    )
    host_nodes: tuple[str, ...] = field(
        default=(),
        metadata=_declare(
            "--host-node",
            "A node to run on the host.",
            _names,
            metavar="NODE",
            repeats="list",
            phase="onnx",
        ),
    )
    transfer_cluster_bytes: int = field(
        default=0,
        metadata=_declare(
            "--transfer-cluster-bytes",
            "Merge adjacent transfers to or from the host into copies of up to this size.",
            _integer,
            int,
            "BYTES",
            phase="ipu",
        ),
    )
    inplace: bool = field(
        default=True,
        metadata=_declare(
            "--inplace/--no-inplace",
            "Whether a result may overwrite an operand that nothing needs any more.",
            _one_of(True, False),
            phase="ipu",
        ),
    )
    explain_inplace: bool = field(
        default=False,
        metadata=_declare(
            "--explain-inplace/--no-explain-inplace",
            "Print why each candidate for in-placing was refused or dropped.",
            _one_of(True, False),
            phase="vertex",
        ),
    )
    seed: int = field(
        default=0,
        metadata=_declare(
            "--seed", "The seed of the random ops, and of --random-inputs.", check_seed, int, "N"
        ),
    )
    constant_weights: bool = field(
        default=True,
        metadata=_declare(
            "--constant-weights/--no-constant-weights",
            "Whether weights that are not trained may be folded, and so can never be set.",
            _one_of(True, False),
            phase="onnx",
        ),
    )
    loss: str | None = field(
        default=None,
        metadata=_declare(
            "--loss", "The scalar tensor to differentiate.", _name, metavar="NAME", phase="ipu"
        ),
    )
    gradients: tuple[str, ...] = field(
        default=(),
        metadata=_declare(
            "--gradient",
            "A tensor whose gradient is returned, as Gradient___NAME.",
            _names,
            metavar="NAME",
            repeats="list",
            phase="ipu",
        ),
    )
    optimizer: "Optimizer | None" = field(
        default=None,
        metadata=_declare(
            "--optimizer",
            "Make each run a training step of sgd, adam, adamw or lamb.",
            _optimizer,
            metavar="sgd:0.01,momentum=0.9",
            phase="ipu",
        ),
    )
    frozen: tuple[str, ...] = field(
        default=(),
        metadata=_declare(
            "--freeze",
            "A weight that the optimizer leaves alone.",
            _names,
            metavar="NAME",
            repeats="list",
            phase="onnx",
        ),
    )
    accumulation: int = field(
        default=1,
        metadata=_declare(
            "--accumulation",
            "Gather the gradients of this many runs for each step.",
            partial(_integer, minimum=1),
            int,
            "N",
            phase="ipu",
        ),
    )
    accumulation_reduction: str = field(
        default="mean",
        metadata=_declare(
            "--accumulation-reduction",
            "How the gathered gradients are combined.",
            _one_of("mean", "sum"),
            metavar="mean|sum",
            phase="ipu",
        ),
    )
    loss_scaling: float = field(
        default=1.0,
        metadata=_declare(
            "--loss-scaling",
            "Scale the backward pass by this, so that small float16 gradients survive it.",
            _positive,
            float,
            "FACTOR",
            phase="ipu",
        ),
    )
    pipeline: "Pipeline | None" = field(
        default=None, metadata=_declare(None, "The passes to run.", _pipeline)
    )

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks options as a user gave them. None stands for the default."""
        checked: dict[str, Any] = {}
        for name, value in given.items():
            if name not in DECLARATIONS:
                known = ", ".join(DECLARATIONS)
                raise InvalidInputError(f"there is no option {name!r}; the options are {known}")
            try:
                if value is not None:
                    checked[name] = DECLARATIONS[name].check(value)
            except ValueError as error:
                raise InvalidInputError(f"{spell(name)}: {error}") from None
        options = cls(**checked)
        changed = options.changed()
        for name, needed in _NEEDS.items():
            if name in changed and needed not in changed:
                raise InvalidInputError(f"{spell(name)} needs {spell(needed)}")
        return options

    @property
    def of_parameters(self) -> bool:
        """Whether the gradients of all parameters are needed."""
        return self.optimizer is not None

    def changed(self) -> list[str]:
        """The options that are not at their default."""
        defaults = Options()
        return [name for name in DECLARATIONS if getattr(self, name) != getattr(defaults, name)]

    def changed_for_passes(self) -> list[str]:
        return [*self.changed(), *(name for name in DERIVED if getattr(self, name))]

    def for_pass(self, name: str) -> Any:
        """An option as a pass takes it. A pass has no mappings, so those are NAME=VALUE strings."""
        value = getattr(self, name)
        if name == "optimizer":
            return value and str(value)
        if name in DERIVED or DECLARATIONS[name].repeats != "mapping":
            return value
        return tuple(f"{key}={_format_extents(item)}" for key, item in value.items())


def _format_extents(extents: int | tuple[int, ...]) -> str:
    return str(extents) if isinstance(extents, int) else "x".join(map(str, extents))


DECLARATIONS: dict[str, Declaration] = {f.name: f.metadata["declaration"] for f in fields(Options)}
DERIVED = ("of_parameters",)
"""Switches that follow from the options, and that passes receive as they do options."""
_NEEDS = {
    "gradients": "loss",
    "optimizer": "loss",
    "loss_scaling": "loss",
    "frozen": "optimizer",
    "accumulation": "optimizer",
}


def spell(name: str) -> str:
    """An option's name in a message, for users of Python and of the command line alike."""
    flag = DECLARATIONS[name].flag
    return f"{name} ({flag})" if flag else name
