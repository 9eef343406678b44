"""Pack and Unpack, against Python's integers."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ipuc

import support
from support import check_model, make_model, node


def packed_row(row, radix, size, word):
    width = (radix**size - 1).bit_length()
    stream = sum(int(x) * radix ** (i % size) << i // size * width for i, x in enumerate(row))
    words = -(-(-(-len(row) // size) * width) // (8 * word.itemsize))
    return np.frombuffer(stream.to_bytes(words * word.itemsize, "little"), word)


@pytest.mark.parametrize(
    ("radix", "size", "word"), [(8, 1, "uint8"), (3, 5, "uint32"), (7, 15, "uint8")]
)
def test_there_and_back(radix, size, word):
    x = support.RANDOM.integers(0, radix, (101, 23), np.uint8)
    form = {"bits": 3} if size == 1 else {"radix": radix, "group_size": size}
    nodes = [
        node("Pack", "x", "p", axis=0, output_type={"uint8": 2, "uint32": 12}[word], **form),
        node("Unpack", "p count", "y", axis=0, **form),
    ]
    model = make_model(nodes, {"x": x}, "p y", opset=29, count=np.int64(101))
    words = np.stack([packed_row(row, radix, size, np.dtype(word)) for row in x.T], 1)
    executable = check_model(model, {"x": x}, expected={"p": words, "y": x})
    with pytest.raises(ipuc.Error, match="Pack_p"):
        executable.run({"x": x + 1})


@pytest.mark.parametrize(
    ("name", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_gguf_formats(name, size):
    blocks = support.RANDOM.integers(0, 256, (111, size), np.uint8)
    blocks[:, [1, 3]] = blocks[:, [1, 3]] & 0x83 | 0x38  # finite scales near 1
    blocks[:, 0] = blocks[:, 0] % 8 + 124
    inputs = {"x": blocks.reshape(-1)}
    nodes = [node("DequantizePacked", "x", "y", format=f"gguf:{name}", shape=[37, 96])]
    model = make_model(nodes, inputs, opset=29)
    [expected] = ReferenceEvaluator(model).run(None, inputs)
    check_model(model, inputs, tolerance=0, expected={"y": expected})
