"""The passes that lower one dialect to the next, and their planners.

Each pass class is imported at its first use.
"""

from typing import Any

from ..utils.lazy import by_attribute, lazy_attribute

PASSES = {
    "onnx-expand-functions": ".onnx_prepare.expand_functions:OnnxExpandFunctions",
    "onnx-keep-parameters": ".onnx_prepare.keep_parameters:OnnxKeepParameters",
    "onnx-lower-taps": ".onnx_prepare.lower_taps:OnnxLowerTaps",
    "onnx-place": ".onnx_prepare.place:OnnxPlace",
    "onnx-to-ipu": ".onnx_to_ipu:OnnxToIpu",
    "host-extract": ".host_extract:HostExtract",
    "ipu-lower-convs": ".ipu_lower_convs:IpuLowerConvs",
    "ipu-merge-packed-products": ".ipu_merge_packed_products:IpuMergePackedProducts",
    "ipu-merge-products": ".ipu_merge_products:IpuMergeProducts",
    "ipu-plan-packed-products": ".ipu_plan_packed_products:IpuPlanPackedProducts",
    "ipu-plan-convs": ".ipu_plan_convs:IpuPlanConvs",
    "ipu-to-vertex": ".ipu_to_vertex:IpuToVertex",
    "tile-to-vertex": ".tile_to_vertex:TileToVertex",
}
"""Where the class of each pass is defined."""

_ATTRIBUTES = by_attribute(*PASSES.values()) | {"conv_planner": ".conv_planner"}


def __getattr__(name: str) -> Any:
    return lazy_attribute(__name__, _ATTRIBUTES, name)


def __dir__() -> list[str]:
    return list(_ATTRIBUTES)
