"""Finds the types of a new node's results, by importing it as a session does."""

import warnings
from collections import ChainMap
from collections.abc import Mapping

from onnx import NodeProto, TensorProto, TypeProto, numpy_helper
from xdsl.ir import Block, SSAValue

from ...dialects.onnx import UNKNOWN, ConstantOp, YieldOp
from ...errors import Error
from ...lowering.onnx_prepare.graphcore_types import result_types
from ...onnx_io.importer import Importer
from ...onnx_io.inference import NegativeExtentError
from ...onnx_io.popart_meaning import PopartMeaning
from ...onnx_io.tensors import export_type, import_type
from ...passes.onnx.support.sweep import Sweep
from .errors import popart_exception


def infer_outputs(
    node: NodeProto,
    types: Mapping[str, TypeProto],
    values: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """Returns the type of each result of `node`, which is empty where inference fails.

    `types` and `values` hold what is known of the ids that the node and its subgraphs read. As in
    PopART, a negative extent is an error at once, and other mistakes wait for a session.
    """
    block, known, end = Block(), ChainMap[str, SSAValue | None](), None
    for id, type in types.items():
        if id in values:
            block.add_op(constant := ConstantOp.of(numpy_helper.to_array(values[id])))
            known[id] = constant.output
        else:
            known[id] = block.insert_arg(import_type(type), len(block.args))
    try:
        with warnings.catch_warnings(action="ignore"):
            Importer(opsets, popart=PopartMeaning()).add_nodes([node], known, block)
            results = [known.get(id) or block.insert_arg(UNKNOWN, 0) for id in node.output]
            block.add_op(end := YieldOp.make(results))
            Sweep(graphcore_types=result_types).visit(block)
    except Error as error:
        if isinstance(error.__context__, NegativeExtentError):
            raise popart_exception(str(error)) from None
    return [export_type(x.type) for x in end.operands] if end else [TypeProto()] * len(node.output)
