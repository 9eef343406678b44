"""Rewrites within one dialect. Each pass class, such as `IpuCse`, is imported at its first use."""

from typing import TYPE_CHECKING, Any

from ..utils.lazy import by_attribute, lazy_attribute

if TYPE_CHECKING:
    from .rewriting import apply_rules as apply_rules

PASSES = {
    "onnx-fix-shapes": ".onnx.fix_shapes:OnnxFixShapes",
    "onnx-fix-values": ".onnx.fix_values:OnnxFixValues",
    "onnx-fold": ".onnx.fold:OnnxFold",
    "onnx-freeze-parameters": ".onnx.freeze_parameters:OnnxFreezeParameters",
    "onnx-open-defaults": ".onnx.open_defaults:OnnxOpenDefaults",
    "onnx-switch-to-eval": ".onnx.switch_to_eval:OnnxSwitchToEval",
    "ipu-apply-optimizer": ".ipu.apply_optimizer:IpuApplyOptimizer",
    "ipu-approximate-gelu": ".ipu.approximate_gelu:IpuApproximateGelu",
    "ipu-chunk-attention": ".ipu.chunk_attention:IpuChunkAttention",
    "ipu-convert-precision": ".ipu.convert_precision:IpuConvertPrecision",
    "ipu-convert-to-float8": ".ipu.convert_to_float8:IpuConvertToFloat8",
    "ipu-cse": ".ipu.cse:IpuCse",
    "ipu-declare-state": ".ipu.declare_state:IpuDeclareState",
    "ipu-decompose": ".ipu.decompose:IpuDecompose",
    "ipu-differentiate": ".ipu.differentiate:IpuDifferentiate",
    "ipu-drop-markers": ".ipu.drop_markers:IpuDropMarkers",
    "ipu-fix-caches": ".ipu.fix_caches:IpuFixCaches",
    "ipu-group-heads": ".ipu.group_heads:IpuGroupHeads",
    "ipu-keep-state": ".ipu.keep_state:IpuKeepState",
    "ipu-fold-affine": ".ipu.fold_affine:IpuFoldAffine",
    "ipu-fold-constants": ".ipu.fold_constants:IpuFoldConstants",
    "ipu-fold-operand-scales": ".ipu.fold_operand_scales:IpuFoldOperandScales",
    "ipu-fuse-nan-guards": ".ipu.fuse_nan_guards:IpuFuseNanGuards",
    "ipu-fuse-selects": ".ipu.fuse_selects:IpuFuseSelects",
    "ipu-inplace": ".ipu.inplace:IpuInplace",
    "ipu-merge-collectives": ".ipu.merge_collectives:IpuMergeCollectives",
    "ipu-move-negations": ".ipu.move_negations:IpuMoveNegations",
    "ipu-narrow-products": ".ipu.narrow_products:IpuNarrowProducts",
    "ipu-number-nodes": ".ipu.number_nodes:IpuNumberNodes",
    "ipu-offload-optimizer": ".ipu.offload_optimizer:IpuOffloadOptimizer",
    "ipu-offload-weights": ".ipu.offload_weights:IpuOffloadWeights",
    "ipu-pair-extremes": ".ipu.pair_extremes:IpuPairExtremes",
    "ipu-pipeline": ".ipu.pipeline:IpuPipeline",
    "ipu-quantise-weights": ".ipu.quantise_weights:IpuQuantiseWeights",
    "ipu-rebatch": ".ipu.rebatch:IpuRebatch",
    "ipu-round-stochastically": ".ipu.round_stochastically:IpuRoundStochastically",
    "ipu-recompute": ".ipu.recompute:IpuRecompute",
    "ipu-schedule": ".ipu.schedule:IpuSchedule",
    "ipu-serialise-matmuls": ".ipu.serialise_matmuls:IpuSerialiseMatmuls",
    "ipu-shard": ".ipu.shard:IpuShard",
    "ipu-shard-optimizer": ".ipu.shard_optimizer:IpuShardOptimizer",
    "ipu-tensor-parallel": ".ipu.tensor_parallel:IpuTensorParallel",
    "ipu-simplify": ".ipu.simplify:IpuSimplify",
    "ipu-sink-widening": ".ipu.sink_widening:IpuSinkWidening",
    "ipu-skip-integer-casts": ".ipu.skip_integer_casts:IpuSkipIntegerCasts",
    "ipu-undo-skipped-steps": ".ipu.undo_skipped_steps:IpuUndoSkippedSteps",
    "ipu-watch-overflow": ".ipu.watch_overflow:IpuWatchOverflow",
    "vertex-allocate": ".vertex.allocate:VertexAllocate",
    "vertex-balance-constants": ".vertex.balance_constants:VertexBalanceConstants",
    "vertex-double-buffer": ".vertex.double_buffer:VertexDoubleBuffer",
    "vertex-fuse-elementwise": ".vertex.fuse_elementwise:VertexFuseElementwise",
    "vertex-link-entries": ".vertex.link_entries:VertexLinkEntries",
    "vertex-merge-compute-sets": ".vertex.merge_compute_sets:VertexMergeComputeSets",
    "vertex-reuse-exchanges": ".vertex.reuse_exchanges:VertexReuseExchanges",
    "vertex-share-syncs": ".vertex.share_syncs:VertexShareSyncs",
    "vertex-spread-small-variables": ".vertex.spread_small_variables:VertexSpreadSmallVariables",
}
"""Where the class of each pass is defined."""

_ATTRIBUTES = by_attribute(*PASSES.values(), ".rewriting:apply_rules")


def __getattr__(name: str) -> Any:
    return lazy_attribute(__name__, _ATTRIBUTES, name)


def __dir__() -> list[str]:
    return list(_ATTRIBUTES)
