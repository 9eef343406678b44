"""The standard pipeline: three phases of groups of passes, with the reason for their order.

Each entry names the options that its pass `takes`, which are refused without it, and those that it
only `reads`. A test holds these lists to the fields in which the pass receives them.
"""

from typing import NamedTuple


class Entry(NamedTuple):
    """A standard pass and its options, which are written with spaces between."""

    name: str
    takes: str = ""
    reads: str = ""


class Group(NamedTuple):
    """Passes that do one job, and the reason why they run where they do."""

    name: str
    reason: str
    entries: tuple[Entry, ...]


ONNX_GROUPS = (
    Group(
        "prepare",
        "Shapes and weights are settled first, as folding needs both. Only what is left after it "
        "has to be placed, on the tiles or on the host.",
        (
            Entry("onnx-fix-shapes", takes="dims shapes"),
            Entry(
                "onnx-keep-parameters",
                takes="gradients constant_weights optimizer frozen trained",
                reads="loss",
            ),
            Entry("onnx-freeze-parameters"),
            Entry("onnx-fold", takes="host_nodes"),
            Entry("onnx-expand-functions"),
            Entry("onnx-lower-taps"),
            Entry("onnx-place", takes="host_nodes", reads="host_fallback"),
        ),
    ),
)

IPU_GROUPS = (
    Group(
        "lower",
        "Everything after this group sees only core ops, so each rewrite is written once. "
        "The nodes are numbered while each is still one op.",
        (
            Entry("host-extract", takes="transfer_cluster_bytes"),
            Entry("ipu-number-nodes"),
            Entry("onnx-to-ipu"),
            Entry("ipu-decompose"),
            Entry("ipu-drop-markers", takes="loss"),
        ),
    ),
    Group(
        "optimise",
        "The forward pass is rewritten before it has gradients, which then share every gain. "
        "Scales are folded while weights are still wide, and attention is cut into chunks once "
        "its batch and its types are known.",
        (
            Entry("ipu-simplify"),
            Entry("ipu-approximate-gelu", takes="approximate_gelu"),
            Entry("ipu-move-negations"),
            Entry("ipu-fold-constants"),
            Entry("ipu-fold-affine"),
            Entry("ipu-fold-operand-scales"),
            Entry("ipu-rebatch", takes="outputs loss"),
            Entry("ipu-convert-precision", takes="precision float32_nodes sample_inputs"),
            Entry("ipu-chunk-attention", reads="loss ipus"),
            Entry("ipu-convert-to-float8", takes="precision", reads="loss"),
        ),
    ),
    Group(
        "train",
        "The backward pass and the optimizer are built for one IPU and one batch. Distributing "
        "them is then the same work as distributing the forward pass.",
        (
            Entry(
                "ipu-differentiate",
                takes="loss gradients optimizer loss_scaling dynamic_loss_scaling",
                reads="precision",
            ),
            Entry(
                "ipu-apply-optimizer",
                takes="optimizer gradients loss_scaling dynamic_loss_scaling accumulation "
                "accumulation_reduction",
                reads="micro_batches stochastic_rounding trained",
            ),
        ),
    ),
    Group(
        "refine",
        "These rewrites have no gradients of their own, or should reach the backward pass too. "
        "Weights are quantised once equal ones are merged, so that a tied weight is stored once.",
        (
            Entry("ipu-narrow-products"),
            Entry("ipu-group-heads"),
            Entry("ipu-cse"),
            Entry("ipu-skip-integer-casts"),
            Entry("ipu-pair-extremes"),
            Entry("ipu-quantise-weights", takes="weight_bits"),
            Entry("ipu-serialise-matmuls"),
        ),
    ),
    Group(
        "distribute",
        "These decide where each tensor is held and for how long, which is what decides the fit. "
        "They follow the merging of equal ops, which would undo their copies. Slicing is first, as "
        "it sets the size of each weight, and what draws random numbers needs its final shape. "
        "The cut comes after recomputation has changed the loads, and a pipeline needs the cut. "
        "Only collectives on one IPU can merge, and the order that this gives the step decides "
        "when its state is loaded.",
        (
            Entry("ipu-tensor-parallel", takes="tensor_parallel", reads="partials"),
            Entry("ipu-shard-optimizer", takes="shard_optimizer"),
            Entry("ipu-fuse-selects"),
            Entry("ipu-sink-widening", reads="memory_share"),
            Entry("ipu-offload-weights", takes="remote_weights", reads="memory_share"),
            Entry("ipu-keep-state", takes="state", reads="outputs"),
            Entry("ipu-watch-overflow", reads="dynamic_loss_scaling"),
            Entry("ipu-round-stochastically", takes="stochastic_rounding"),
            Entry("ipu-recompute", takes="recompute checkpoints", reads="loss ipus micro_batches"),
            Entry("ipu-shard", takes="ipus cut", reads="micro_batches"),
            Entry("ipu-pipeline", takes="micro_batches"),
            Entry("ipu-undo-skipped-steps"),
            Entry("ipu-merge-collectives", reads="memory_share"),
            Entry("ipu-offload-optimizer", takes="remote_optimizer"),
        ),
    ),
    Group(
        "plan",
        "The graph is final. Products of floats are merged only if their plans show a gain, and an "
        "op may overwrite an operand only once the order is known.",
        (
            Entry("ipu-plan-convs", takes="partials half_partials", reads="memory_share"),
            Entry("ipu-merge-products", reads="memory_share"),
            Entry("ipu-merge-packed-products"),
            Entry("ipu-plan-packed-products", reads="memory_share"),
            Entry("ipu-fuse-nan-guards"),
            Entry("ipu-schedule"),
            Entry("ipu-inplace", reads="inplace explain_inplace"),
        ),
    ),
)

VERTEX_GROUPS = (
    Group(
        "place",
        "What has a layout of its own goes first, so that the other ops can run where it lies.",
        (
            Entry("tile-to-vertex", reads="inplace"),
            Entry("ipu-lower-convs"),
            Entry("ipu-to-vertex", takes="memory_share explain_inplace"),
        ),
    ),
    Group(
        "finish",
        "Each of these changes how long variables live, so their addresses come last.",
        (
            Entry("vertex-double-buffer"),
            Entry("vertex-fuse-elementwise"),
            Entry("vertex-balance-constants"),
            Entry("vertex-reuse-exchanges", reads="memory_share"),
            Entry("vertex-share-syncs", reads="memory_share"),
            Entry("vertex-spread-small-variables"),
            Entry("vertex-merge-compute-sets"),
            Entry("vertex-link-entries"),
            Entry("vertex-allocate", reads="explain_inplace"),
        ),
    ),
)

RETRY_START = "distribute"
"""The group from which a compilation runs again, with other settings, if it does not fit."""

RESTARTS = ("ipu-chunk-attention", "ipu-tensor-parallel", "ipu-keep-state", "ipu-merge-collectives")
"""The passes before which the module is kept, for a retry or a search to start from. They part the
passes that read `ipus` or `memory_share` from the costly ones before and between them."""
