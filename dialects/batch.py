"""What a module records about rebatching: running a model for one sample on several at once."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from .attributes import Int
from .traits import InputPort

BATCH = "ipu.batch"
"""The attribute that holds the number of samples.

On an input, it asks `ipu-rebatch` for that many. On the module, it says that the pass has run.
"""
MICRO_BATCHES = "ipu.micro_batches"
"""The module attribute that says how many items each stream of a pipeline has in a run."""

EXPORT_ADVICE = (
    "Export the model again with an open batch: give torch.onnx.export "
    'dynamic_shapes={"x": {0: "batch"}}, or with dynamo=False, dynamic_axes={"x": {0: "batch"}}'
)


def batch_of(op: Operation) -> int | None:
    """The batch that an input is yet to be given, or that a module was given, if there is one."""
    recorded = op.attributes.get(BATCH)
    return recorded.data if isinstance(recorded, Int) else None


def set_batch(op: Operation, batch: int) -> None:
    op.attributes[BATCH] = Int(batch)


def pending_batches(module: ModuleOp) -> dict[str, int]:
    """The batch of each input that is yet to be rebatched."""
    batches = ((name, batch_of(op)) for name, op in InputPort.find_all(module))
    return {name: batch for name, batch in batches if batch is not None}


def micro_batches_of(module: ModuleOp) -> int | None:
    recorded = module.attributes.get(MICRO_BATCHES)
    return recorded.data if isinstance(recorded, Int) else None
