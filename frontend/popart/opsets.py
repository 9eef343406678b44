"""`builder.aiOnnx`: a method for each ONNX op of opsets 6 to 11, derived from its schema."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, cast

from onnx import AttributeProto, defs, helper
from onnx.defs import OpSchema

from ...dialects.types import is_static, spec_of
from ...onnx_io.tensors import import_type
from .errors import popart_exception
from .graph import Graph, as_ids
from .methods import REQUIRED, Opset, make_attribute, make_method
from .types import onnx_code

defaultAiOnnxOpset = 10
defaultAiGraphcoreOpset = 1
ONNX_OPSETS = range(6, 12)

_PYTHON_WORDS = ("And", "Or", "Not", "Xor", "If")
_LISTS = (AttributeProto.INTS, AttributeProto.FLOATS, AttributeProto.STRINGS)
_DEFAULTS: dict[tuple[str, str], Any] = {
    ("Selu", "alpha"): 1.67326,
    ("Selu", "gamma"): 1.0507,
    ("RNN", "activations"): [],
    ("MeanVarianceNormalization", "axes"): [],
    ("StringNormalizer", "locale"): "",
    ("Constant", "value"): REQUIRED,
    ("ConstantOfShape", "value"): REQUIRED,
}
_WINDOW_OPS = ("Conv", "ConvTranspose", "AveragePool", "MaxPool")
_VALUES_PER_AXIS = {"strides": 1, "dilations": 1, "kernel_shape": 1, "pads": 2}


@cache
def schemas_at(version: int) -> dict[str, OpSchema]:
    """Returns each op's schema in the opset `version`, by the name of its method."""
    schemas = [s for s in defs.get_all_schemas_with_history() if not s.domain]
    return {
        f"{'logical_' if s.name in _PYTHON_WORDS else ''}{s.name.lower()}": s
        for s in sorted(schemas, key=lambda s: s.since_version)
        if s.since_version <= version
    }


def _kind(attribute: OpSchema.Attribute) -> int:
    return int(cast(int, attribute.type))


def _default(schema: OpSchema, attribute: OpSchema.Attribute) -> Any:
    """Returns the default of an attribute's parameter, as PopART's builder has it."""
    if (schema.name, attribute.name) in _DEFAULTS:
        return _DEFAULTS[schema.name, attribute.name]
    if attribute.required:
        return REQUIRED
    if attribute.default_value.type:
        value = helper.get_attribute_value(attribute.default_value)
        return value.decode() if isinstance(value, bytes) else value
    return [] if _kind(attribute) in _LISTS and not schema.name.startswith("Reduce") else None


def _parameters(schema: OpSchema) -> dict[str, Any]:
    """Returns the parameters of an op's method, in PopART's order, with their defaults."""
    parameters: dict[str, Any] = {}
    if schema.max_input:
        parameters["args"] = REQUIRED
    if schema.min_output != schema.max_output:
        parameters["num_outputs"] = REQUIRED
    defaults = {
        name: _default(schema, attribute)
        for name, attribute in schema.attributes.items()
        if name not in ("auto_pad", "sparse_value")
    }
    for name in sorted(defaults, key=lambda name: (defaults[name] is not REQUIRED, name)):
        parameters[name] = defaults[name]
    if "sparse_value" in schema.attributes:
        parameters["is_value_sparse"] = False
    parameters["name" if schema.name == "If" else "debugContext"] = ""
    return parameters


def _attributes(schema: OpSchema, values: Mapping[str, Any]) -> list[AttributeProto]:
    """Returns a method's arguments as ONNX attributes, without those that were left unset."""
    attributes: list[AttributeProto] = []
    for name, value in values.items():
        declared = schema.attributes[name]
        default = _default(schema, declared)
        if value is None and default is None:
            continue
        if schema.name == "Cast":
            if not isinstance(value, str):
                raise TypeError(f"cast takes the name of a type, such as 'FLOAT', not {value!r}")
            value = onnx_code(value)
        attribute = make_attribute(name, _kind(declared), value)
        is_unset = default in ([], "") and not helper.get_attribute_value(attribute)
        if not is_unset:
            attributes.append(attribute)
    return attributes


def check_operand_count(op_type: str, inputs: list[str], minimum: int, maximum: int) -> None:
    if not minimum <= len(inputs) <= maximum:
        wanted = f"at least {minimum}" if len(inputs) < minimum else f"at most {maximum}"
        raise popart_exception(
            f"{op_type} has invalid number of inputs: it takes {wanted}, not {len(inputs)}"
        )


def _check_operands(schema: OpSchema, inputs: list[str]) -> None:
    check_operand_count(schema.name, inputs, schema.min_input, schema.max_input)
    for index, id in enumerate(inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        is_optional = formal.option == OpSchema.FormalParameterOption.Optional
        if not id and not is_optional and (schema.name, index) != ("Resize", 2):
            raise popart_exception(f"Input {index} ({formal.name}) of {schema.name} is required")


def _check_window(op_type: str, shape: list[int], attributes: list[AttributeProto]) -> None:
    """Checks the strides, dilations, pads and kernel shape of a convolution or a pool."""
    axes = len(shape) - 2
    for attribute in attributes:
        if (per_axis := _VALUES_PER_AXIS.get(attribute.name)) is None:
            continue
        values = list(attribute.ints)
        if len(values) != per_axis * axes:
            raise popart_exception(
                f"Length of {attribute.name} vector {len(values)} != {per_axis * axes}, which "
                f"{op_type} needs for an input of the shape {shape}"
            )
        if attribute.name != "pads" and min(values, default=1) < 1:
            raise popart_exception(f"The {attribute.name} of {op_type} must be positive: {values}")


def _add_op(graph: Graph, schema: OpSchema, values: dict[str, Any]) -> str | list[str]:
    inputs = as_ids(values.pop("args", []))
    count = values.pop("num_outputs", schema.min_output)
    context = values.pop("name" if schema.name == "If" else "debugContext")
    if values.pop("is_value_sparse", False):
        raise popart_exception("Attributes of type `sparse_tensor' are currently not supported.")
    attributes = _attributes(schema, values)
    _check_operands(schema, inputs)
    if not schema.min_output <= count <= schema.max_output:
        raise popart_exception(f"{schema.name} has invalid number of outputs: {count}")
    if schema.name in _WINDOW_OPS and is_static(type := import_type(graph.type_of(inputs[0]))):
        _check_window(schema.name, list(spec_of(type).shape), attributes)
    outputs = graph.add_node("", schema.name, inputs, count, attributes, context)
    return outputs[0] if schema.max_output == 1 else outputs


class AiOnnx(Opset):
    """`builder.aiOnnx`. Each method adds one node, and returns the ids of its results."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if (schema := schemas_at(self.version).get(name)) is None:
            raise AttributeError(f"ONNX opset {self.version} has no op {name!r}")
        method = make_method(name, _parameters(schema), partial(_add_op, self.graph, schema))
        self.__dict__[name] = method
        return method

    def __dir__(self) -> list[str]:
        return ["version", *schemas_at(self.version)]
