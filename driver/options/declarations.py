"""The options of a compilation, declared once for Python and for the command line.

To add one, add a field to `Options`. It becomes a typed keyword of `ipuc.compile`, an entry in its
help and a flag of each command. Every pass that has a field of the same name receives its value.
"""

# ruff: noqa: RUF009 (an `Option` is a descriptor, not a default that instances share)

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex

from ...target import TARGETS, Target
from ...target.chip import MAX_REPLICAS, MAX_TILES
from . import kinds
from .base import Integer, Names, NamesOrNone, Option, OptionSet, Real

if TYPE_CHECKING:
    from ...passes.optimizers import Optimizer
    from ..pipeline.edits import Pipeline

MAX_IPUS, MAX_SLICES = 256, 64


@dataclass(frozen=True, kw_only=True)
class Options(OptionSet):
    """The checked options of one compilation. An argument that is None takes its default."""

    dims: Option[Mapping[str, int], Mapping[str, SupportsIndex]] = Option(
        "--dim",
        "The value of a named dimension.",
        kinds.by_name(kinds.EXTENT, example='{"batch": 1}'),
        default={},
        phase="onnx",
    )
    shapes: Option[Mapping[str, tuple[int, ...]], Mapping[str, Iterable[SupportsIndex]]] = Option(
        "--shape",
        "The shape of an input.",
        kinds.by_name(kinds.SHAPE, example='{"x": (1, 3, 224, 224)}'),
        default={},
    )
    values: Option[Mapping[str, Any]] = Option(
        "--value",
        "Fix an input at compile time: to a number, true or false, a list, or an .npy file.",
        kinds.by_name(kinds.VALUE, example='{"use_cache_branch": True}'),
        default={},
        phase="onnx",
    )
    state: Option[Mapping[str, str | None]] = Option(
        "--state",
        "Keep an input on the chip. After each run the named output, if any, replaces it. "
        "A * in both names pairs many.",
        kinds.by_name(kinds.NAME_OR_NONE, example='{"past.*": "present.*", "keys": None}'),
        default={},
        phase="ipu",
    )
    outputs: Names = Option(
        "--output-tensor",
        "Inner tensors to return beside the model's outputs.",
        kinds.names(),
        default=(),
    )
    target: Option[Target | None, Target | str | os.PathLike[str]] = Option(
        "--target",
        f"The chip: {', '.join(TARGETS)} or a TOML file. The default is mk2, or the IR's own.",
        kinds.TARGET,
        default=None,
    )
    tiles: Option[int | None, SupportsIndex] = Option(
        "--tiles",
        "Use only this many of the chip's tiles.",
        kinds.integer(1, MAX_TILES),
        default=None,
    )
    ipus: Integer = Option(
        "--ipus",
        "Cut the model across this many IPUs.",
        kinds.integer(1, MAX_IPUS),
        default=1,
        phase="ipu",
    )
    cut: Names = Option(
        "--cut",
        "The node or module at which each IPU after the first begins. It sets the number of IPUs.",
        kinds.names("NODE"),
        default=(),
        phase="ipu",
    )
    tensor_parallel: Integer = Option(
        "--tensor-parallel",
        "Divide each layer's weights among this many slices, each with IPUs of its own.",
        kinds.integer(1, MAX_SLICES),
        default=1,
        phase="ipu",
    )
    micro_batches: Option[int | None, SupportsIndex] = Option(
        "--micro-batches",
        "Pipeline this many batches over the IPUs in each run. Inputs and outputs gain an axis for "
        "them, and the optimizer steps once.",
        kinds.integer(1, 2**24),
        default=None,
        phase="ipu",
    )
    io_tiles: Integer = Option(
        "--io-tiles",
        "Set this many tiles of each IPU aside, so that a pipeline's transfers overlap its work.",
        kinds.integer(0, MAX_TILES),
        default=0,
        phase="ipu",
        needs="micro_batches",
    )
    remote_weights: Option[bool] = Option(
        "--remote-weights/--no-remote-weights",
        "Keep the weights off the chip, and load each just before it is used.",
        kinds.SWITCH,
        default=False,
        phase="ipu",
    )
    replicas: Integer = Option(
        "--replicas",
        "Run this many copies. Inputs and outputs gain a first axis, with a slice for each copy.",
        kinds.integer(1, MAX_REPLICAS),
        default=1,
        phase="ipu",
    )
    precision: Option[str] = Option(
        "--precision",
        "With float16, a model in float32 or bfloat16 is converted. With float8, its products are "
        "narrowed further. Its inputs and outputs keep their types.",
        kinds.choice("float32", "float16", "float8"),
        default="float32",
        phase="ipu",
    )
    sample_inputs: Option[tuple[kinds.Sample, ...], kinds.Samples] = Option(
        "--sample-inputs",
        "Typical inputs for a run. What would overflow float16 on them stays in float32, and "
        "float8 takes its scales from them.",
        kinds.SAMPLES,
        default=(),
        phase="ipu",
        needs="precision",
    )
    float32_nodes: Names = Option(
        "--float32-node",
        "Nodes or modules that stay in float32 under a narrower precision.",
        kinds.names("NODE"),
        default=(),
        phase="ipu",
        needs="precision",
    )
    weight_bits: Option[int | None, SupportsIndex] = Option(
        "--weight-bits",
        "Quantise the constant weights of products and tables to 4 or 8 bits, in blocks of 32.",
        kinds.BITS,
        default=None,
        phase="ipu",
    )
    partials: Option[str] = Option(
        "--partials",
        "The type in which float16 products are summed: float32 or float16.",
        kinds.choice("float32", "float16"),
        default="float32",
        phase="ipu",
    )
    half_partials: Names = Option(
        "--half-partials",
        "Nodes or modules whose float16 products are summed in float16, whatever the others use.",
        kinds.names("NODE"),
        default=(),
        phase="ipu",
    )
    stochastic_rounding: Option[bool] = Option(
        "--stochastic-rounding/--no-stochastic-rounding",
        "Round each cast from float32 to float16 or bfloat16 by chance, from the seed. "
        "Such weights then have no float32 masters.",
        kinds.SWITCH,
        default=False,
        phase="ipu",
    )
    approximate_gelu: Option[bool] = Option(
        "--approximate-gelu/--no-approximate-gelu",
        "Compute each erf GELU in the cheaper tanh form, which differs by up to 0.0005.",
        kinds.SWITCH,
        default=False,
        phase="ipu",
    )
    memory_share: Real = Option(
        "--memory-share",
        "The share of a tile for one op's temporaries. It is lowered if the model won't fit.",
        kinds.SHARE,
        default=0.6,
        phase="vertex",
    )
    host_fallback: Option[bool] = Option(
        "--host-fallback/--no-host-fallback",
        "Whether an op that the tiles cannot run may go to the host.",
        kinds.SWITCH,
        default=True,
    )
    host_nodes: Names = Option(
        "--host-node",
        "Nodes to run on the host.",
        kinds.names("NODE"),
        default=(),
        phase="onnx",
    )
    transfer_cluster_bytes: Integer = Option(
        "--transfer-cluster-bytes",
        "Merge adjacent transfers to or from the host into copies of up to this size.",
        kinds.integer(0, 2**63 - 1, "BYTES"),
        default=0,
        phase="ipu",
    )
    inplace: Option[bool] = Option(
        "--inplace/--no-inplace",
        "Whether a result may overwrite an operand that nothing needs any more.",
        kinds.SWITCH,
        default=True,
        phase="ipu",
    )
    explain_inplace: Option[bool] = Option(
        "--explain-inplace/--no-explain-inplace",
        "Print why each candidate for in-placing was refused or dropped.",
        kinds.SWITCH,
        default=False,
        phase="vertex",
    )
    seed: Integer = Option(
        "--seed",
        "The seed of the random ops, and of `ipuc run --random-inputs`.",
        kinds.SEED,
        default=0,
    )
    constant_weights: Option[bool] = Option(
        "--constant-weights/--no-constant-weights",
        "Whether untrained weights are constants. If they are not, `set_weights` can change them.",
        kinds.SWITCH,
        default=True,
        phase="onnx",
    )
    weights: Option[bool] = Option(
        "--weights/--no-weights",
        "Whether an ONNX model's weights are read. If not, the program reports, and cannot run.",
        kinds.SWITCH,
        default=True,
    )
    loss: Option[str | None] = Option(
        "--loss",
        "The scalar tensor to differentiate. It is returned too.",
        kinds.NAME,
        default=None,
        phase="ipu",
    )
    gradients: Names = Option(
        "--gradient",
        "Tensors for which the gradient of the loss is returned, as Gradient___NAME. "
        "A pattern matches weights.",
        kinds.names(),
        default=(),
        phase="ipu",
        needs="loss",
    )
    optimizer: Option["Optimizer | None", "Optimizer | str"] = Option(
        "--optimizer",
        "Make each run a training step of sgd, adam, adamw, lamb, adagrad, rmsprop or adadelta.",
        kinds.OPTIMIZER,
        default=None,
        phase="ipu",
        needs="loss",
    )
    frozen: NamesOrNone = Option(
        "--freeze",
        "Weights that the optimizer leaves alone. Even if it is empty, all the others are trained, "
        "without a question about those that may be constants.",
        kinds.WEIGHTS,
        default=None,
        inert=(),
        phase="onnx",
        needs="optimizer",
    )
    trained: NamesOrNone = Option(
        "--train",
        "The only weights that the optimizer trains.",
        kinds.WEIGHTS,
        default=None,
        phase="onnx",
        needs="optimizer",
    )
    shard_optimizer: Option[bool] = Option(
        "--shard-optimizer/--no-shard-optimizer",
        "Let each replica keep and update only its share of the optimizer's state.",
        kinds.SWITCH,
        default=False,
        phase="ipu",
        needs="optimizer",
    )
    remote_optimizer: Option[bool] = Option(
        "--remote-optimizer/--no-remote-optimizer",
        "Keep the optimizer's state in remote memory between steps.",
        kinds.SWITCH,
        default=False,
        phase="ipu",
        needs="optimizer",
    )
    accumulation: Integer = Option(
        "--accumulation",
        "Combine the gradients of this many runs for each step of the optimizer.",
        kinds.integer(1, 2**24),
        default=1,
        phase="ipu",
        needs="optimizer",
    )
    accumulation_reduction: Option[str] = Option(
        "--accumulation-reduction",
        "How accumulated gradients are combined: mean or sum.",
        kinds.choice("mean", "sum"),
        default="mean",
        phase="ipu",
        needs="optimizer",
    )
    loss_scaling: Option[float | None, SupportsFloat] = Option(
        "--loss-scaling",
        "Scale the backward pass by this, so that small float16 gradients survive it. "
        "The gradients are then scaled back. Without it, float16 training adapts its own scale.",
        kinds.FACTOR,
        default=None,
        inert=1.0,
        phase="ipu",
        needs="loss",
    )
    dynamic_loss_scaling: Option[int | None, SupportsIndex] = Option(
        "--dynamic-loss-scaling",
        "Skip a step whose gradients overflow and halve the loss scaling; double it after this "
        "many steps without. Float16 training with no loss scaling does so by default.",
        kinds.integer(1, 2**31 - 1, "STEPS"),
        default=None,
        phase="ipu",
        needs="optimizer",
    )
    recompute: Option[bool | None] = Option(
        "--recompute/--no-recompute",
        "Compute activations again in the backward pass, to save memory. "
        "By default, only if the step would not fit otherwise.",
        kinds.SWITCH,
        default=None,
        phase="ipu",
        needs="loss",
    )
    checkpoints: Names = Option(
        "--checkpoint",
        "Nodes or modules whose outputs recomputation keeps. Naming one turns it on.",
        kinds.names("NODE"),
        default=(),
        phase="ipu",
        needs="loss",
    )
    pipeline: Option["Pipeline | None"] = Option(
        None,
        "The passes to run.",
        kinds.PIPELINE,
        default=None,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cut and self.ipus == 1:
            object.__setattr__(self, "ipus", len(self.cut) + 1)

    @property
    def of_parameters(self) -> bool:
        """Whether the gradients of all parameters are needed."""
        return self.optimizer is not None


DECLARATIONS = Options.declarations()
PASS_FIELDS = DECLARATIONS | {"of_parameters": DECLARATIONS["optimizer"]}
"""The fields that a pass is given, each with the option that decides its value."""
