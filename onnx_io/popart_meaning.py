"""What the importer keeps track of while it reads a model as a PopART session does."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from onnx import ModelProto, NodeProto, ValueInfoProto
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..dialects.onnx import UNKNOWN, ConstantOp, OnnxOp
from ..dialects.onnx.types import dtype_of, shape_of, tensor_of
from ..target.dtypes import INT32, INT64, DType
from ..utils.xdsl_internals import set_type
from .decoded_node import DecodedNode
from .element_types import Formal, result_dtypes, with_formals
from .subgraph_weights import subgraphs
from .tensors import import_type

SESSION = "ipuc.popart_session"
"""The metadata of a model that has PopART's meaning. Its value is "inference" or "training"."""
_INTEGERS = frozenset[DType | None]({INT32, INT64})


@dataclass
class PopartMeaning:
    """The facts that PopART's departures depend on: the kind of session, and some of the types.

    During the import, results have their element types, as far as those follow without shapes.
    """

    training: bool = False
    declared: dict[str, Attribute] = field(default_factory=dict[str, Attribute])
    """The types that the model declares for the results of nodes, which may be stale."""
    narrowed: list[SSAValue] = field(default_factory=list[SSAValue])
    """The int64 tensors so far that met int32 ones."""
    _shapes: dict[SSAValue, Attribute] = field(default_factory=dict[SSAValue, Attribute])

    @classmethod
    def of(cls, model: ModelProto, training: bool) -> "PopartMeaning":
        graphs = [model.graph, *(graph for _, graph in subgraphs(model))]
        infos = (info for graph in graphs for info in (*graph.value_info, *graph.output))
        return cls(training, {info.name: import_type(info.type) for info in infos})

    def rank(self, value: SSAValue) -> int | None:
        """The number of axes of `value`, if it is known or declared, and is not a scalar."""
        return len(shape_of(value.type) or shape_of(self._shapes.get(value, UNKNOWN)) or ()) or None

    def convert_operands(self, node: DecodedNode) -> None:
        """Casts operands to the one type that ONNX allows, and mixed integers to one width."""
        groups: dict[Formal, list[int]] = defaultdict(list)
        present = [value and index for index, value in enumerate(node.inputs)]
        for index, formal in with_formals(node.op_type, node.opset, "inputs", present):
            groups[formal].append(index)
        for formal, indices in groups.items():
            found, wanted = frozenset(dtype_of(node[i].ssa.type) for i in indices), formal.sole
            if formal.allowed == _INTEGERS:
                wanted = INT32 if found <= {INT32} else INT64
            elif wanted is None and found == _INTEGERS:  # PopART narrows every int64 tensor
                wanted = INT32
                self.narrowed += [node[i].ssa for i in indices if node[i].has_dtype(INT64)]
            for index in indices if wanted is not None else ():
                node[index] = node[index].cast(wanted)

    def note_types(
        self, added: Iterable[Operation], outputs: Iterable[tuple[str, SSAValue | None]]
    ) -> None:
        """Gives element types to the ops that were added for a node, and to its named outputs."""
        for op in added:
            for result, dtype in result_dtypes(op) if isinstance(op, OnnxOp) else ():
                if result.type == UNKNOWN:
                    set_type(result, tensor_of(None, dtype))
        for name, value in outputs:
            if value is not None and name in self.declared:
                self._shapes[value] = self.declared[name]
                if value.type == UNKNOWN:
                    set_type(value, tensor_of(None, dtype_of(self.declared[name])))


def meaning_of(model: ModelProto) -> PopartMeaning | None:
    """What to read `model` with, if its metadata says that it is a session's."""
    kinds = [entry.value for entry in model.metadata_props if entry.key == SESSION]
    return PopartMeaning.of(model, kinds[-1] == "training") if kinds else None


def forget_types(block: Block) -> None:
    """Makes all results untyped again, as PopART infers them anew whatever the model declares."""
    for op in block.walk():
        for result in op.results if isinstance(op, OnnxOp) else ():
            if not isinstance(op, ConstantOp):
                set_type(result, UNKNOWN)


def fed_inputs(
    node: NodeProto, inputs: Sequence[ValueInfoProto], outer: Container[str]
) -> list[ValueInfoProto]:
    """The `inputs` of a subgraph of `node`, without those that stand for outer tensors.

    Such an input has the name of an outer tensor, and no operand of `node` feeds it.
    """
    fed = {"If": 0, "Loop": max(len(node.input), 2)}.get(node.op_type, len(node.input))
    named_alike = [index for index, info in enumerate(inputs) if info.name in outer]
    captured = named_alike[::-1][: max(len(inputs) - fed, 0)]
    return [info for index, info in enumerate(inputs) if index not in captured]
