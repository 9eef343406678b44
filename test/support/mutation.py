"""Small valid programs, and seeded ways to damage them."""

import json
import re
import struct
import zlib
from functools import cache

import numpy as np
import onnx
from onnx import helper

import ipuc

from support import make_model, node

TILES = 4
NUMBERS = (0, 1, -1, 2, 3, -2, 5, 7, 16, 100, -100, 2**31 - 1, 2**40, 2**63 - 1, -(2**63))
TOKEN = re.compile(r'"[^"\n]*"|[%^#!@]?[A-Za-z_][\w.]*|%\d+|-?\d+(?:\.\d+)?|\S')
NUMBER = re.compile(r"(?<![%\d])(?<![fi])(?<![fi]\d)\d+")


def _ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) / 8


def _ints(*values):
    return np.array(values, np.int64)


def _branch(op):
    result = helper.make_tensor_value_info(op, onnx.TensorProto.FLOAT, (2, 3))
    return helper.make_graph([node(op, "x", op)], op, [], [result])


@cache
def models():
    convolution = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1], strides=[1, 1], dilations=[1, 1], group=1),
        node("MaxPool", "c", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "p", "f", axis=1),
        node("Gemm", "f v", "g", transB=1, alpha=0.5),
        node("Softmax", "g", "y", axis=1),
    ]
    movement = [
        node("Transpose", "x", "t", perm=[1, 0]),
        node("Reshape", "t shape", "r"),
        node("Slice", "r start end", "s"),
        node("Pad", "s pads", "p", mode="constant"),
        node("Gather", "p picks", "g", axis=1),
        node("Concat", "g g", "c", axis=0),
        node("ReduceSum", "c start", "y", keepdims=1),
    ]
    control = [
        node("If", "flag", "i", then_branch=_branch("Relu"), else_branch=_branch("Neg")),
        node("TopK", "i k", "top where", axis=1),
        node("Cast", "top", "c", to=onnx.TensorProto.INT32),
        node("NonZero", "c", "y"),
    ]
    layers = [
        node("ConvTranspose", "x w", "c", strides=[2, 2], output_padding=[1, 1], group=1),
        node("BatchNormalization", "c b b b b", "n", epsilon=0.5),
        node("AveragePool", "n", "p", kernel_shape=[2, 2], pads=[0, 0, 1, 1], strides=[2, 2]),
        node("Resize", ["p", "", "scales"], "r", mode="linear", axes=[2, 3]),
        node("SpaceToDepth", "r", "s", blocksize=2),
        node("LayerNormalization", "s b", "l", axis=-1),
        node("ArgMax", "l", "y", axis=1),
    ]
    sequence = [
        node("GRU", "x w w", ["", "h"], hidden_size=2, direction="forward"),
        node("Split", "h", "a b", axis=1, num_outputs=2),
        node("Einsum", "a b", "e", equation="ijk,ijl->kl"),
        node("Tile", "e repeats", "t"),
        node("CumSum", "t one", "c"),
        node("GatherElements", "c picks", "g", axis=1),
        node("ScatterElements", "c picks g", "y", axis=1),
    ]
    scales, picks = np.full(2, 2, np.float32), _ints(0, 1)[None]
    indices = {"shape": _ints(3, 4), "start": _ints(0), "end": _ints(2), "picks": _ints(0, 2)}
    return [
        make_model(
            convolution, {"x": (1, 2, 4, 4)}, w=_ramp(2, 2, 3, 3), b=_ramp(2), v=_ramp(3, 8)
        ),
        make_model(movement, {"x": (2, 6)}, pads=_ints(0, 1, 0, 1), **indices),
        make_model(control, {"x": (2, 3), "flag": np.array(True)}, k=_ints(2)),
        make_model(layers, {"x": (1, 2, 2, 2)}, w=_ramp(2, 2, 1, 1), b=_ramp(2), scales=scales),
        make_model(
            sequence, {"x": (2, 2, 2)}, w=_ramp(1, 6, 2), repeats=_ints(1, 2), one=1, picks=picks
        ),
    ]


@cache
def executables():
    return [ipuc.compile(model, tiles=TILES) for model in models()]


@cache
def texts(level):
    return [executable.ir(level) for executable in executables()]


def mutate_bytes(data, random):
    data, at = bytearray(data), random.randrange(len(data))
    match random.randrange(6):
        case 0:
            del data[at : at + random.choice((1, 4, len(data)))]
        case 1:
            data.insert(at, random.randrange(256))
        case 2:
            data[at] = random.randrange(256)
        case _:
            data[at] ^= 1 << random.randrange(8)
    return bytes(data)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def mutate_field(model, random):
    """Changes, removes or repeats one attribute, extent, type, name, node or element."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    fields = list(_fields(model.graph))
    message, field, value = random.choice(fields)
    peers = [v for _, f, v in fields if f is field]

    def other(old):
        if isinstance(old, str):
            return random.choice([*(p for _, _, p in fields if isinstance(p, str)), ""])
        if isinstance(old, bytes):
            word = _ints(random.choice(NUMBERS)).tobytes()
            at = random.randrange(0, len(old), 8)
            return old[:at] + word + old[at + 8 :]
        if isinstance(old, float):
            return random.choice((0.0, -1.0, float("nan"), float("inf")))
        if field.enum_type:
            return random.choice(field.enum_type.values).number
        return random.randrange(27) if field.cpp_type == field.CPPTYPE_INT32 else number()

    def number():
        return random.choice(NUMBERS)

    if field.is_repeated:
        at, choice = random.randrange(len(value)), random.randrange(4)
        if choice == 0:
            del value[at]
        elif choice == 1 or field.message_type:
            value.append(random.choice(list(random.choice(peers))))
        else:
            value[at] = other(value[at])
    elif field.message_type or random.randrange(8) == 0:
        message.ClearField(field.name)
    else:
        setattr(message, field.name, other(value))
    return model.SerializeToString()


def mutate_text(text, random):
    """Changes one number, token or line."""
    choice = random.randrange(5)
    if choice == 0:
        lines = text.splitlines(keepends=True)
        line = lines.pop(random.randrange(len(lines)))
        for _ in range(random.randrange(3)):
            lines.insert(random.randint(0, len(lines)), line)
        return "".join(lines)
    matches = list((NUMBER if choice < 3 else TOKEN).finditer(text))
    found = random.choice(matches)
    if choice < 3:
        new = str(random.choice(NUMBERS))
    else:
        alike = [m[0] for m in matches if choice == 3 or m[0][0] == found[0][0]]
        new = random.choice(["", *random.choices(alike, k=4)])
    return text[: found.start()] + new + text[found.end() :]


def mutate_index(data, random):
    """Changes the index of an .ipux file and mends the checksum, so that the change is read."""
    header = struct.Struct("<IQQ")
    start = 12 + header.size
    version, _, size = header.unpack(data[12:start])
    end = start + size
    index = mutate_text(json.dumps(json.loads(data[start:end]), indent=0), random).encode()
    body = index + bytes(-(start + len(index)) % 64) + data[end + -end % 64 :]
    checked = header.pack(version, start + len(body), len(index)) + body
    return data[:8] + struct.pack("<I", zlib.crc32(checked)) + checked


def mutant(kind, random, folder):
    """The path of a damaged file. `kind` is "bytes", "fields", "ipux" or a level of the IR."""
    if kind == "ipux":
        random.choice(executables()).save(path := folder / "mutant.ipux")
        mutate = mutate_index if random.randrange(5) else mutate_bytes
        path.write_bytes(mutate(path.read_bytes(), random))
    elif kind in ("bytes", "fields"):
        model, path = random.choice(models()), folder / "mutant.onnx"
        if kind == "bytes":
            path.write_bytes(mutate_bytes(model.SerializeToString(), random))
        else:
            path.write_bytes(mutate_field(model, random))
    else:
        (path := folder / "mutant.mlir").write_text(mutate_text(random.choice(texts(kind)), random))
    return path


def is_accepted(path):
    """Whether the file compiles or loads, reports and runs every way without an `ipuc.Error`."""
    try:
        if path.suffix == ".ipux":
            executable = ipuc.load(path)
        else:
            executable = ipuc.compile(path, **({"tiles": TILES} if path.suffix == ".onnx" else {}))
        executable.report()
        inputs = {name: np.ones(*spec) for name, spec in executable.inputs.items()}
        executable.run(inputs)
        executable.run(inputs, engine="native")
        executable.run(inputs, checked=True)
    except ipuc.Error:
        return False
    return True
