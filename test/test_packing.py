"""Pack and Unpack, against Python's integers."""

import numpy as np
import pytest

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
