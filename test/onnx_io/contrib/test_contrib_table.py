"""The table of contrib ops, against onnxruntime's schemas, and what it refuses."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import ipuc
from ipuc.evaluator import functions
from ipuc.onnx_io.contrib import CONTRIB_OPS
from ipuc.onnx_io.contrib.table import python_name

from support.contrib import check_contrib, contrib_model

X = np.linspace(-4, 4, 12, dtype=np.float32).reshape(3, 4)
SCHEMAS = {(s.domain, s.name): s for s in get_all_operator_schema() if s.since_version == 1}


def default_of(attribute):
    proto = onnx.AttributeProto.FromString(attribute._default_value)
    value = onnx.helper.get_attribute_value(proto) if proto.type else None
    return value.decode() if isinstance(value, bytes) else value


@pytest.mark.parametrize("key", CONTRIB_OPS, ids=lambda key: key[1])
def test_a_row_agrees_with_the_schema(key):
    row, schema = CONTRIB_OPS[key], SCHEMAS[key]
    for ours, theirs in ((row.inputs, schema.inputs), (row.outputs, schema.outputs)):
        assert [name.rstrip("?*!") for name in ours] == [port.name for port in theirs]
        for name, port in zip(ours, theirs, strict=True):
            assert (name[-1] in "?*!") == (port.option.name != "Single"), name
    attributes = {python_name(name): a for name, a in schema.attributes.items()}
    assert row.only.keys() <= schema.attributes.keys()
    for name, parameter in row.attributes.items():
        if (default := default_of(attributes[name])) is not None:
            close = default if isinstance(default, str) else pytest.approx(default, rel=1e-6, abs=0)
            assert parameter.default == close, name


def test_a_node_is_spelled_on_the_tiles():
    check_contrib("Gelu", [X])


@pytest.mark.parametrize(
    ("operands", "attributes", "error", "message"),
    [
        ([X], {"beta": 1.0}, ipuc.UnsupportedError, "the attribute 'beta' is not supported"),
        ([X], {"alpha": "1"}, ipuc.InvalidInputError, "the attribute 'alpha' has a wrong type"),
        ([X, X], {}, ipuc.InvalidInputError, "it has 2 inputs, but takes at most 1"),
        ([None], {}, ipuc.InvalidInputError, "the input 'X' is missing"),
    ],
)
def test_an_error_names_the_node_and_the_cause(operands, attributes, error, message):
    with pytest.raises(error, match=f"(?=.*QuickGelu)(?=.*'n').*{message}"):
        ipuc.compile(contrib_model("QuickGelu", operands, **attributes)[0], tiles=4)


def test_a_registered_op_wins(monkeypatch):
    monkeypatch.setattr(functions, "_OPS", {})
    ipuc.register_op("Gelu", lambda x, gain: x * gain, domain="com.microsoft")
    model, feeds = contrib_model("Gelu", [X], gain=2.0)
    np.testing.assert_array_equal(ipuc.compile(model, tiles=4).run(feeds)["y0"], X * 2)
