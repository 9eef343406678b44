"""Reads the attributes, named `__…`, that PopART's Builder puts on nodes of any domain."""

import warnings
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from ..errors import CompileWarning
from .decoded_node import UnsupportedNodeError

DEBUG_INFO = "__debug_info_id"
IPU_NUMBER = "__ipu_number"

_COLLECTIVE = (
    *("collectiveOperator", "collectiveCommGroup", "collectiveReplicaGrouping"),
    "replicatedTensorSharding",
)
_PLANNING = ("partials_type", "available_memory")
_SERIALISATION = tuple(f"serialize_matmul_{name}" for name in ("mode", "factor", "precision"))
_HONOURED = {
    "Conv": _PLANNING,
    "MultiConv": _PLANNING,
    "MatMul": (*_PLANNING, *_SERIALISATION, "output_type"),
    "ReplicatedAllReduce": _COLLECTIVE,
    "ReplicatedReduceScatter": _COLLECTIVE,
}
_AFFECT_ONLY_COST = (
    *("available_memory", "enable_conv_dithering", *_SERIALISATION),
    *("pipeline_stage", "execution_phase", "execution_context", "tile_set"),
    *("inplace_op_names", "inplace_op_priorities", "exclude_patterns", "outline"),
    *("recompute_output_in_backward_pass", "schedule_priority", "output_tensor_location"),
)
_KNOWN = frozenset(f"__{name}" for name in (*_AFFECT_ONLY_COST, *_HONOURED["MatMul"], *_COLLECTIVE))
_CHANGES_NOTHING = (("partials_type", "FLOAT"), ("partials_type", "float"))


def plain_value(attribute: AttributeProto) -> Any:
    """The attribute's value as a number, a string, or a tuple of either."""
    value: Any = helper.get_attribute_value(attribute)
    items: list[Any] = [*value] if attribute.type in _LISTS else [value]
    if not all(isinstance(item, int | float | bytes) for item in items):
        raise ValueError(f"the attribute {attribute.name!r} must hold numbers or strings")
    items = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return tuple(items) if attribute.type in _LISTS else items[0]


_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)


def ipu_number(node: NodeProto) -> int | None:
    """The IPU that `virtualGraph` gave the node."""
    for attribute in node.attribute:
        if attribute.name == IPU_NUMBER:
            if not isinstance(number := plain_value(attribute), int) or number < 0:
                raise ValueError(f"{IPU_NUMBER} must be an integer from 0 up, not {number!r}")
            return number
    return None


def take_hints(op_type: str, given: dict[str, AttributeProto]) -> dict[str, Any]:
    """Removes PopART's attributes from `given`, and returns those that the op's rule honours.

    Of the others, one that affects only cost gets a warning, and one that affects results is
    unsupported.
    """
    hints: dict[str, Any] = {}
    for full_name in [name for name in given if name in _KNOWN]:
        name, value = full_name.removeprefix("__"), plain_value(given.pop(full_name))
        if name in _HONOURED.get(op_type, ()):
            hints[name] = value
        elif (name, value) in _CHANGES_NOTHING:
            continue
        elif name in _AFFECT_ONLY_COST:
            warn_of_ignored(full_name, op_type)
        else:
            raise UnsupportedNodeError(
                f"{full_name} would change its results, and is not supported"
            )
    return hints


def warn_of_ignored(name: str, op_type: str) -> None:
    message = f"the attribute {name} of {op_type} is ignored: memory and cycles may differ"
    warnings.warn(f"{message} from PopART's", CompileWarning, stacklevel=2)
