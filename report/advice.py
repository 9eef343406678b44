"""What would help a program that does not fit, drawn from its memory figures."""

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from ..analysis.memory import MemoryUsage
from ..dialects.module import replicas_of, target_of
from ..dialects.training import HAS_BACKWARD_PASS, RECOMPUTED_NODES
from ..dialects.vertex import ParameterOp
from ..passes.optimizers import OPTIMIZER_OP
from ..target import TARGETS, Target
from ..target.dtypes import FLOAT16, FLOAT32

_MIN_SHARE = 0.1
"""A remedy is suggested only if it applies to more than this share of the peak memory."""


def advice(module: ModuleOp, usage: MemoryUsage, batch: int) -> list[str]:
    """Returns sentences on why a program does not fit and what would help, or none if it fits."""
    if usage.fits:
        return []
    if usage.fullest_tile % usage.target.tiles >= target_of(module).tiles:
        return ["One micro-batch's inputs and outputs need more io_tiles (--io-tiles), or none."]
    trains = HAS_BACKWARD_PASS in module.attributes
    return [
        _cause(usage, trains),
        *(_for_training(usage, module) if trains else _for_inference(usage)),
        *_narrower_types(usage, trains),
        *_less_work(usage, batch, trains),
        *_larger_chip(usage),
    ]


def _size(count: float) -> str:
    unit, name = (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"


def _capacity(target: Target) -> int:
    """Returns the bytes that one chip has for variables."""
    return target.tiles * target.data_bytes


def _cause(usage: MemoryUsage, trains: bool) -> str:
    weights, peak, capacity = (
        usage.always_live_bytes,
        usage.peak_total_bytes,
        _capacity(usage.target) * usage.ipus,
    )
    stored, passing = "weights", "activations"
    if trains:
        stored, passing = "weights and optimizer state", "activations and gradients"
    text = (
        f"At the peak, {stored} take {_size(weights)} and {passing} {_size(peak - weights)}; "
        f"the tiles have {_size(capacity)} for both."
    )
    held = (variable for variable in usage.live_at_peak if variable.permanent)
    largest = max(held, key=lambda variable: variable.total_bytes, default=None)
    if largest and largest.total_bytes > _capacity(usage.target):
        text += (
            f" The {largest.spec} of {largest.node} alone takes {_size(largest.total_bytes)}, "
            "which is more than one IPU has. A cut cannot divide it, and tensor_parallel "
            "(--tensor-parallel) can."
        )
    elif peak <= capacity:
        excess = usage.peak_tile_bytes - usage.target.tile_bytes
        text += (
            " That is enough in sum, but uneven tiles or gaps between variables leave tile "
            f"{usage.fullest_tile} {excess:,} bytes over its limit."
        )
    return text


def _narrower_types(usage: MemoryUsage, trains: bool) -> Iterator[str]:
    live, peak = usage.live_at_peak, usage.peak_total_bytes
    singles = [variable for variable in live if variable.spec.dtype == FLOAT32]
    if any(variable.spec.dtype == FLOAT16 for variable in live):
        remedy = "half partials (--partials float16)"
        singles = [variable for variable in singles if variable.partial]
    else:
        remedy = "float16 (--precision float16)"
    if trains:  # trained weights and their state stay in float32
        singles = [variable for variable in singles if not variable.permanent]
    size = sum(variable.total_bytes for variable in singles)
    if size > _MIN_SHARE * peak:
        yield f"Use {remedy}: {_size(size)} of the peak is in float32."


def _for_inference(usage: MemoryUsage) -> Iterator[str]:
    if usage.always_live_bytes > _MIN_SHARE * usage.peak_total_bytes:
        yield "For inference, keep weights off the chip: remote_weights=True (--remote-weights)."


def _for_training(usage: MemoryUsage, module: ModuleOp) -> Iterator[str]:
    weights, peak = usage.always_live_bytes, usage.peak_total_bytes
    if RECOMPUTED_NODES not in module.attributes and peak - weights > _MIN_SHARE * peak:
        yield "Compute activations again in the backward pass: recompute=True (--recompute)."
    state = (x for x in usage.live_at_peak if x.permanent and x.node.op == OPTIMIZER_OP)
    if (size := sum(variable.total_bytes for variable in state)) > _MIN_SHARE * peak:
        shard = "divide it among the replicas with shard_optimizer (--shard-optimizer), "
        is_sharded = any(isinstance(op, ParameterOp) and op.shards for op in module.ops)
        yield (
            f"The optimizer's state takes {_size(size)}. Keep it off the chip with "
            "remote_optimizer (--remote-optimizer), "
            f"{shard if replicas_of(module) > 1 and not is_sharded else ''}train fewer weights "
            "with frozen (--freeze), or use an optimizer with less: SGD keeps none without "
            "momentum."
        )
    if weights > _MIN_SHARE * peak:
        yield (
            "Train on more IPUs with ipus (--ipus), and keep them all busy with micro_batches "
            "(--micro-batches)."
        )


def _less_work(usage: MemoryUsage, batch: int, trains: bool) -> Iterator[str]:
    weights, peak, capacity = (
        usage.always_live_bytes,
        usage.peak_total_bytes,
        _capacity(usage.target) * usage.ipus,
    )
    if weights >= capacity:
        yield "The weights alone do not fit, so a smaller batch cannot help."
    elif peak - weights > _MIN_SHARE * peak:
        if batch == 1:
            yield "Use smaller inputs, such as a shorter sequence or a smaller image."
            return
        yield "Use a smaller batch: ipuc report with --largest batch finds the largest that fits."
        if trains:
            yield "A step can still cover as many samples, with accumulation (--accumulation)."


def _larger_chip(usage: MemoryUsage) -> Iterator[str]:
    target = usage.target
    whole = TARGETS.get(target.name, target)
    if target.tiles < whole.tiles:
        yield f"Use more of the chip (--tiles): this is {target.tiles:,} of {whole.tiles:,} tiles."
    elif _capacity(largest := max(TARGETS.values(), key=_capacity)) > _capacity(target):
        yield (
            f"Use a larger chip (--target): {largest.name} has {_size(_capacity(largest))} for "
            "variables."
        )
