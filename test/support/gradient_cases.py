"""ONNX ops at their special points, each with the PyTorch function that it stands for.

A case is a few nodes in ONNX's text format that compute `y` from `a`, `b`, … Its loss is the sum
of `y` times `upstream(y.shape)`. `tools/generate_gradients.py` stores PyTorch's gradients of that
loss in `STORED`, so the tests need no PyTorch: a function gets the module as its first argument.
"""

from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

STORED = Path(__file__).with_name("pytorch_gradients.json")
INF = np.inf


class Case(NamedTuple):
    nodes: str
    function: Callable
    inputs: dict[str, np.ndarray]
    """The float ones are differentiated by, and the others are initializers."""
    opset: int

    @property
    def floats(self):
        return {name: x for name, x in self.inputs.items() if x.dtype.kind == "f"}


CASES: dict[str, Case] = {}


def case(nodes, function, *inputs, name=None, opset=29):
    """Adds a case. A lone node needs no `y =`, and names the case."""
    name = name or nodes
    assert name not in CASES, name
    arrays = [np.asarray(x) for x in inputs]
    arrays = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]
    named = dict(zip(ascii_lowercase, arrays, strict=False))
    CASES[name] = Case(nodes if " = " in nodes else f"y = {nodes}", function, named, opset)


def wave(*shape, phase=0):
    """Distinct values within ±1, with no pattern."""
    return np.sin((np.arange(np.prod(shape, dtype=int)) + phase + 1.0) ** 2).reshape(shape)


def upstream(shape):
    return (1 + wave(*shape, phase=5) / 2).astype(np.float32)


def constant(name, value):
    shape = list(np.shape(value)) or ""
    return f"{name} = Constant<value=float{shape} {{{str(value).strip('[]')}}}>()"


def call(path, *arguments, **keywords):
    """The function of this name in `torch.nn.functional` or `torch`, with more arguments."""

    def function(t, *inputs):
        found = getattr(t.nn.functional, path, None) or getattr(t, path)
        return found(*inputs, *arguments, **keywords)

    return function


POINTS = np.array([0, 0.5, -0.5, 1, -1, 2.5, -2.5, 3, -3, 6, 20, -20, 100, -100, 1e4, -1e4])
ROWS = np.array(
    [[0, 0, 0, 0], [2, 2, -1, -1], [1e4, -1e4, 0, 3], [3, 3, 3, 3], [0.3, 0, -0.7, 1.5]]
)
"""A row of zeros, ties, large values, a constant row and a plain one."""
MASKED = np.array([[0, -INF, 1, 2], [-INF, -INF, -INF, 5], [1e4, 0, -INF, -1e4]])
GRID = np.array([0, 1, -1, 2.5, 1e4, -1e4])
PAIRS = np.meshgrid(GRID, GRID)
IMAGE = np.stack([np.zeros((4, 4)), np.round(wave(4, 4) * 1.4), wave(4, 4), ROWS[1:]])[None]
"""[1, 4, 4, 4], with a channel of zeros, one of ties, a plain one and one with large values."""
TAME = IMAGE.clip(-4, 4)

# Functions of one element

for op in """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu
    HardSwish Log Log1p Mish Neg Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Tan Tanh""".split():  # noqa: SIM905
    case(f"{op}(a)", call(op.lower()), POINTS)
for nodes, function in {
    "Celu<alpha=2.0>(a)": call("celu", 2.0),
    "Elu<alpha=2.0>(a)": call("elu", 2.0),
    'Gelu<approximate="tanh">(a)': call("gelu", approximate="tanh"),
    "HardSigmoid<alpha=0.16666667>(a)": call("hardsigmoid"),
    "HardSigmoid(a)": lambda t, a: t.nn.functional.hardtanh(a * 0.2 + 0.5, 0, 1),
    "LeakyRelu(a)": call("leaky_relu"),
    "Shrink(a)": call("hardshrink"),
    "Shrink<bias=0.5>(a)": call("softshrink"),
    "Swish(a)": call("silu"),
    "ThresholdedRelu(a)": call("threshold", 1, 0),
    "Identity(a)": call("clone"),
    "Dropout(a)": call("clone"),
    "h = Cast<to=10>(a) y = CastLike(h, a)": lambda t, a: a.half().float(),
}.items():
    case(nodes, function, POINTS)
case("Clip<min=0.0>(a)", call("clamp", min=0), POINTS, opset=6)
case("Clip(a, b)", call("clamp"), POINTS, 0.0)
case('Clip(a, "", b)', lambda t, a, b: a.clamp(max=b), POINTS, 1.0)
for low, high in (-1.0, 1.0), (1.0, 1.0), (1.0, 0.0):
    case("Clip(a, b, c)", call("clamp"), POINTS, low, high, name=f"Clip to {low}, {high}")
for power in 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, -0.5, -1.0, -2.0:
    nodes = f"{constant('n', power)} y = Pow(a, n)"
    case(nodes, call("pow", power), POINTS, name=f"Pow {power}")

# Functions of several elements

for nodes, function in {
    **{f"{op}(a, b)": call(op.lower()) for op in ("Add", "Sub", "Mul", "Div", "Pow")},
    "Max(a, b)": call("maximum"),
    "Min(a, b)": call("minimum"),
    "Max(a, b, a)": lambda t, a, b: a.maximum(b).maximum(a),
    "Mod<fmod=1>(a, b)": call("fmod"),
    "Sum(a, b, a)": lambda t, a, b: a + b + a,
    "Mean(a, b, a)": lambda t, a, b: (a + b + a) / 3,
    "SwiGLU(a, b)": lambda t, a, b: t.nn.functional.silu(a) * b,
    "GeGLU(a, b)": lambda t, a, b: t.nn.functional.gelu(a) * b,
    "m = Less(a, b) y = Where(m, a, b)": lambda t, a, b: a.where(a < b, b),
}.items():
    case(nodes, function, *PAIRS)
case("PRelu(a, b)", call("prelu"), ROWS, [0.25, 0, -1, 2])

# Reductions and rows

for op, function in {
    "Sum": call("sum", 1),
    "Mean": call("mean", 1),
    "Prod": call("prod", 1),
    "Max": call("amax", 1),
    "Min": call("amin", 1),
    "L1": lambda t, a: a.norm(1, 1),
    "L2": lambda t, a: a.norm(2, 1),
    "SumSquare": lambda t, a: a.square().sum(1),
    "LogSum": lambda t, a: a.sum(1).log(),
    "LogSumExp": call("logsumexp", 1),
}.items():
    case(f"Reduce{op}<axes=[1], keepdims=0>(a)", function, ROWS, opset=11)
case("ReduceLogSumExp<keepdims=0>(a, b)", lambda t, a, b: a.logsumexp(1), MASKED, [1])
for op, function in ("Softmax", "softmax"), ("LogSoftmax", "log_softmax"):
    case(f"{op}(a)", call(function, 1), np.vstack([ROWS, MASKED]))
    case(
        f"{op}<axis=0>(a)",
        lambda t, a, f=function: call(f, 0)(t, a.flatten()).view(5, 4),
        ROWS,
        opset=11,
    )
case("Hardmax(a)", lambda t, a: a * 0, ROWS)
case(
    "LogCumSumExp<axis=1>(a)",
    lambda t, a: a.double().logcumsumexp(1),
    np.vstack([ROWS, MASKED[:1]]),
)
case("CumSum(a, b)", lambda t, a, b: a.cumsum(1), ROWS, 1)
case("CumProd(a, b)", lambda t, a, b: a.cumprod(1), ROWS, 1)
case("y, i = TopK(a, b)", lambda t, a, b: a.sort(stable=True, descending=True)[0][:, :3], ROWS, [3])

# Normalisations

SCALE, BIAS = wave(4) + 2, wave(4, phase=4)
for p in 1, 2:
    case(f"LpNormalization<p={p}>(a)", call("normalize", p), ROWS)
case(
    "LayerNormalization(a, b, c)",
    lambda t, a, b, c: call("layer_norm")(t, a, [4], b, c),
    ROWS,
    SCALE,
    BIAS,
)
case("RMSNormalization(a, b)", lambda t, a, b: call("rms_norm")(t, a, [4], b, 1e-5), ROWS, SCALE)
case(
    "MeanVarianceNormalization<axes=[1]>(a)",
    lambda t, a: (a - a.mean(1, True)) / (a.std(1, correction=0, keepdim=True) + 1e-9),
    ROWS,
)
for nodes, function in {
    "InstanceNormalization(a, b, c)": lambda t, a, b, c: call("instance_norm")(
        t, a, None, None, b, c
    ),
    "GroupNormalization<num_groups=4>(a, b, c)": lambda t, a, b, c: call("group_norm")(
        t, a, 4, b, c
    ),
    "y, m, v = BatchNormalization<training_mode=1>(a, b, c, c, b)": (
        lambda t, a, b, c: call("batch_norm")(t, a, None, None, b, c, True)
    ),
}.items():
    case(nodes, function, IMAGE, SCALE, BIAS)
case("LRN<size=3>(a)", call("local_response_norm", 3), IMAGE)

# Norms as PyTorch's exporters spell them

NORMS = {
    "ReduceL2": "n = ReduceL2<axes=[1]>(a)",
    "Pow": f"""{constant("two", 2.0)} {constant("half", 0.5)} m = Abs(a) p = Pow(m, two)
        s = ReduceSum<axes=[1]>(p) n = Pow(s, half)""",
    "Sqrt": "p = Mul(a, a) s = ReduceSum<axes=[1]>(p) n = Sqrt(s)",
}
for spelling, norm in NORMS.items():
    case(
        f"{norm} y = Identity(n)",
        lambda t, a: a.norm(2, 1, True),
        ROWS,
        name=f"norm by {spelling}",
        opset=11,
    )
    nodes = (
        f"{norm} {constant('e', 1e-12)} c = Clip(n, e) z = Shape(a) d = Expand(c, z) y = Div(a, d)"
    )
    case(nodes, call("normalize"), ROWS, name=f"normalize by {spelling}", opset=12)
case(
    """m = ReduceMean<axes=[1]>(a) d = Sub(a, m) p = Mul(d, d)
    v = ReduceMean<axes=[1], keepdims=0>(p) y = Sqrt(v)""",
    call("std", 1, correction=0),
    ROWS,
    name="std",
    opset=13,
)

# Steep functions whose results are dropped

for op in "Exp", "Log", "Sqrt", "Reciprocal", "Asin", "Acosh", "Cosh":
    case(
        f"s = {op}(a) y = Where(b, s, a)",
        lambda t, a, b, op=op: getattr(t, op.lower())(a.where(b, 0.5 + (op == "Acosh"))).where(
            b, a
        ),
        POINTS,
        np.equal(POINTS, 0.5 + 2 * (op == "Acosh")),
    )

# Losses

LOGITS, LABELS = np.vstack([ROWS, MASKED[:1], [0, 17, 120, 0]]), [0, 1, 1, 3, 2, 2, 0]
for reduction in "mean", "sum", "none":
    settings = f'<reduction="{reduction}", ignore_index=3>'
    options = {"reduction": reduction, "ignore_index": 3}
    entropy = call("cross_entropy", **options)
    case(f"SoftmaxCrossEntropyLoss{settings}(a, b)", entropy, LOGITS, LABELS)
    likelihood = f"y = NegativeLogLikelihoodLoss{settings}(l, b)"
    case(f"l = LogSoftmax(a) {likelihood}", entropy, LOGITS, LABELS)
    case(f"p = Softmax(a) l = Log(p) {likelihood}", entropy, LOGITS, LABELS)
case(
    "SoftmaxCrossEntropyLoss<ignore_index=0>(a, b)",
    call("cross_entropy", ignore_index=0),
    ROWS,
    [0] * 5,
)
case(
    f"{constant('w', [1.0, 0.0, 2.0, 3.0])} y = SoftmaxCrossEntropyLoss(a, b, w)",
    lambda t, a, b: call("cross_entropy")(t, a, b, t.tensor([1.0, 0, 2, 3])),
    IMAGE,
    np.arange(16).reshape(1, 4, 4) % 3,
)
case(
    "p = Softmax(a) q = GatherElements<axis=1>(p, b) y = Log(q)",
    lambda t, a, b: a.log_softmax(1).gather(1, b),
    LOGITS,
    np.array(LABELS)[:, None],
)
case("p = Sigmoid(a) y = Log(p)", call("logsigmoid"), POINTS)
case(
    f"p = Sigmoid(a) {constant('one', 1.0)} q = Sub(one, p) y = Log(q)",
    lambda t, a: call("logsigmoid")(t, -a),
    POINTS,
)

# Attention

QKV = [wave(1, 2, 3, 4, phase=phase) for phase in (0, 30, 60)]
VISIBLE = np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
ATTEND = call("scaled_dot_product_attention")
case("Attention(a, b, c, d)", ATTEND, *QKV, VISIBLE)
case("Attention(a, b, c, d)", ATTEND, *QKV, np.where(VISIBLE, 0.5, -INF), name="Attention, biased")
case("Attention<is_causal=1>(a, b, c)", call("scaled_dot_product_attention", is_causal=True), *QKV)
case("ai.onnx.preview.FlexAttention(a, b, c)", ATTEND, *QKV)
case(
    f"""k = Transpose<perm=[0, 1, 3, 2]>(b) s = MatMul(a, k) {constant("f", 0.5)} t = Mul(s, f)
    m = Add(t, d) p = Softmax(m) n = IsNaN(p) {constant("z", 0.0)} q = Where(n, z, p)
    y = MatMul(q, c)""",
    ATTEND,
    *QKV,
    np.where(VISIBLE, 0, -INF),
    name="attention as exported",
)


def linear_attention(t, q, k, v):
    return (q @ k.mT).tril() @ v / 2


def rotary(t, x, cos, sin):
    first, second = x.chunk(2, -1)
    return t.cat([first * cos - second * sin, first * sin + second * cos], -1)


case(
    'y, s = LinearAttention<q_num_heads=1, kv_num_heads=1, update_rule="linear">(a, b, c)',
    linear_attention,
    *(x[0, :1] for x in QKV),
)
case("RotaryEmbedding(a, b, c)", rotary, QKV[0], wave(1, 3, 2), wave(1, 3, 2, phase=9))

# Quantisation

CODES = np.array([0, 0.2, 0.25, -0.75, 61.5, 61.7, 62, 62.5, -65.5, -66, -1.5, -2, 1e4, -1e4])
QUANTISE = f"{constant('s', 0.5)} q = QuantizeLinear(a, s, b)"


def fake_quantise(low, high):
    return lambda t, a, b, *_: t.fake_quantize_per_tensor_affine(a, 0.5, int(b), low, high)


for name, (between, function, *bounds) in {
    "": ("r = Identity(q)", fake_quantise(-128, 127)),
    ", clipped": ("r = Clip(q, c)", fake_quantise(0, 127), np.int8(0)),
    ", moved": ("r = Unsqueeze(q, c)", lambda *xs: fake_quantise(-128, 127)(*xs)[None], [0]),
}.items():
    nodes = f"{QUANTISE} {between} y = DequantizeLinear(r, s, b)"
    case(nodes, function, CODES, np.int8(3), *bounds, name=f"quantised{name}")
case(
    "q = QuantizeLinear<axis=0>(a, b, c) y = DequantizeLinear<axis=0>(q, b, c)",
    lambda t, a, b, c: t._fake_quantize_learnable_per_channel_affine(a, b, c.float(), 0, 0, 255),
    ROWS,
    [0.1, 0.3, 2, 0.007, 0.04],
    np.uint8([0, 9, 128, 0, 30]),
    name="quantised by rows",
)
case(
    f"{QUANTISE.replace('(a, s, b)', '<output_dtype=17>(a, s)')} y = DequantizeLinear(q, s)",
    call("clamp", -224, 224),
    CODES,
    name="quantised to float8",
)
case("q, s, z = DynamicQuantizeLinear(a) y = DequantizeLinear(q, s, z)", call("clone"), wave(9))

# Products

KERNEL = wave(4, 2, 2, 2)
case("MatMul(a, b)", call("matmul"), ROWS, wave(4, 3))
case(
    "Gemm<alpha=2.0, transB=1>(a, b, c)",
    lambda t, a, b, c: 2 * a @ b.T + c,
    ROWS,
    wave(3, 4),
    wave(3),
)
case(
    'Einsum<equation="ii,ij->j">(a, b)',
    lambda t, a, b: t.einsum("ii,ij->j", a, b),
    ROWS[:4],
    wave(4, 3),
)
case(
    "GroupedMatMul(a, b, c)",
    lambda t, a, b, c: (a[:, None, None] @ b[c])[:, :, 0],
    ROWS[:2],
    wave(3, 4, 2),
    [[0, 0], [2, 0]],
)
case("Det(a)", call("det"), [wave(3, 3), np.eye(3)[::-1], np.zeros((3, 3)), np.eye(3) + 1])
case(
    "Conv<group=2, pads=[1, 1, 1, 1]>(a, b, c)",
    call("conv2d", padding=1, groups=2),
    TAME,
    KERNEL,
    BIAS,
)
case("ConvTranspose<strides=[2, 2]>(a, b)", call("conv_transpose2d", stride=2), TAME, KERNEL)
case(
    "y, s = CausalConvWithState(a, b)",
    lambda t, a, b: t.conv1d(a, b, padding=1, groups=4)[..., :-1],
    TAME[0, 1:3],
    wave(4, 1, 2),
)
case("DFT(a)", lambda t, a: t.view_as_real(t.fft.fft(a[..., 0])), ROWS[..., None])
case(
    "STFT(a, b, c)",
    lambda t, a, b, c: t.view_as_real(
        t.stft(a[..., 0], 4, 2, window=c, center=False, return_complex=True).mT
    ),
    wave(1, 8, 1),
    2,
    SCALE,
)

# Pools and sampling

WINDOW = "kernel_shape=[2, 2], strides=[2, 2]"
for nodes, function in {
    "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)": call("max_pool2d", 3, 1, 1),
    "AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(a)": call(
        "avg_pool2d", 3, 1, 1, False, False
    ),
    f"LpPool<{WINDOW}>(a)": call("lp_pool2d", 2, 2),
    f"LpPool<{WINDOW}, p=3>(a)": lambda t, a: call("lp_pool2d", 3, 2)(t, a.abs()),
    "GlobalMaxPool(a)": call("adaptive_max_pool2d", 1),
    "GlobalAveragePool(a)": call("adaptive_avg_pool2d", 1),
    "GlobalLpPool(a)": call("lp_pool2d", 2, 4),
    f"p, i = MaxPool<{WINDOW}>(a) y = MaxUnpool<{WINDOW}>(p, i)": (
        lambda t, a: call("max_unpool2d", 2)(t, *call("max_pool2d", 2, return_indices=True)(t, a))
    ),
    "DepthToSpace<blocksize=2>(a)": call("pixel_shuffle", 2),
    'SpaceToDepth<blocksize=2, mode="CRD">(a)': call("pixel_unshuffle", 2),
}.items():
    case(nodes, function, IMAGE)
for mode, name in ("linear", "bilinear"), ("cubic", "bicubic"):
    case(
        f'Resize<mode="{mode}">(a, "", "", b)',
        lambda t, a, b, name=name: call("interpolate", (3, 6), mode=name)(t, a),
        TAME,
        [1, 4, 3, 6],
    )
    for padding in "zeros", "border", "reflection":
        case(
            f'GridSample<mode="{mode}", padding_mode="{padding}", align_corners=1>(a, b)',
            call("grid_sample", name, padding, True),
            wave(1, 1, 3, 5),
            np.stack(np.meshgrid(*[[-1.7, -1, 0, 0.3, 1, 1.2]] * 2), -1)[None],
        )
case(
    f"{constant('s', [1.0, 1.0, 2.0, 2.0])} y = Upsample(a, s)",
    call("interpolate", scale_factor=2),
    TAME,
    opset=9,
)
case(
    "AffineGrid(a, b)",
    lambda t, a, b: call("affine_grid")(t, a, b.tolist(), False),
    wave(1, 2, 3),
    [1, 1, 2, 3],
)
case(
    f"""{constant("r", [0.0, 0.0, 4.0, 4.0])} s = Unsqueeze(r, b)
    y = RoiAlign<output_height=2, output_width=2, sampling_ratio=2>(a, s, b)""",
    lambda t, a, b: call("avg_pool2d", 2)(t, a),
    IMAGE,
    [0],
    name="RoiAlign",
)


def deformed(t, x, weights, offsets):
    """A deformable convolution with a kernel of one tap, over a field of 3 by 3."""
    rows, columns = t.meshgrid(*[t.arange(3.0)] * 2, indexing="ij")
    grid = t.stack([columns + offsets[:, 1], rows + offsets[:, 0]], -1) - 1
    return t.conv2d(t.nn.functional.grid_sample(x, grid, align_corners=True), weights)


case(
    "DeformConv(a, b, c)",
    deformed,
    wave(1, 2, 3, 3),
    wave(2, 2, 1, 1),
    np.round(wave(1, 2, 3, 3) * 2) / 4,
)

# Movement

for nodes, (function, *operands) in {
    "Reshape(a, b)": (lambda t, a, b: a.view(2, 10), [2, 10]),
    "Flatten<axis=0>(a)": (lambda t, a: a.view(1, -1),),
    "u = Unsqueeze(a, b) y = Squeeze(u, b)": (lambda t, a, b: a + 0, [1]),
    "Transpose(a)": (lambda t, a: a.T,),
    "Expand(a, b)": (lambda t, a, b: a.expand(2, 5, 4), [2, 1, 1]),
    "Tile(a, b)": (lambda t, a, b: a.tile(2, 2), [2, 2]),
    "Concat<axis=1>(a, a)": (lambda t, a: t.cat([a, a], 1),),
    "z, y = Split(a, b)": (lambda t, a, b: a[2:], [2, 3]),
    "Slice(a, b, c, d, e)": (lambda t, a, *_: a[[4, 2]], [4], [0], [0], [-2]),
    "Trilu(a)": (call("triu"),),
    "CenterCropPad(a, b)": (lambda t, a, b: call("pad", [1, 1])(t, a[1:4]), [3, 6]),
    "Pad(a, b, c)": (lambda t, a, b, c: t.cat([a, c.expand(5, 1)], 1), [0, 0, 0, 1], 2.0),
    'Pad<mode="reflect">(a, b)': (
        lambda t, a, b: call("pad", [2, 1], "reflect")(t, a),
        [0, 2, 0, 1],
    ),
    'Pad<mode="edge">(a, b)': (
        lambda t, a, b: call("pad", [2, 1], "replicate")(t, a),
        [0, 2, 0, 1],
    ),
    "Gather(a, b)": (lambda t, a, b: a[b], [1, -1, 1]),
    "GatherND(a, b)": (lambda t, a, b: a[*b.T], [[0, 1], [0, 1], [4, 2]]),
    "ScatterND(a, b, c)": (lambda t, a, b, c: a.index_put((b[:, 0],), c), [[3], [0]], wave(2, 4)),
    "ReverseSequence(a, b)": (lambda t, a, b: t.cat([a[:, :2].flip(0), a[:, 2:]], 1), [5, 5, 1, 1]),
}.items():
    case(nodes, function, ROWS, *operands)
case(
    "Scatter(a, b, c)",
    lambda t, a, b, c: a.scatter(0, b, c),
    ROWS,
    [[1, 0, 4, 4]],
    wave(1, 4),
    opset=9,
)
for reduction, name in {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}.items():
    case(
        f'ScatterElements<reduction="{reduction}">(a, b, c)',
        lambda t, a, b, c, name=name: a.scatter_reduce(0, b, c, name),
        ROWS,
        [[1, 0, 4, 3], [1, 0, 4, 2]],
        [[2, 1, 0, 3], [2, 0, 0.5, 3.0]],
    )
case(
    "TensorScatter(a, b, c)",
    lambda t, a, b, c: t.cat([a[:, :1], b, a[:, 3:]], 1),
    ROWS[None],
    wave(1, 2, 4),
    [1],
)
case("OneHot(a, b, c)", lambda t, a, b, c: c[call("one_hot", 3)(t, a)], [0, 2], 3, [0.0, 1])
case("Col2Im(a, b, c)", lambda t, a, b, c: call("fold", 3, 2)(t, a), IMAGE[:, 3], [3, 3], [2, 2])

# Recurrence and control flow


def recurrent(name, order):
    """PyTorch's layer of this name, whose gates are ONNX's in `order`."""

    def function(t, x, *weights):
        flat = [w[0].unflatten(0, (len(order), -1))[order].flatten(0, 1) for w in weights]
        zeros = t.zeros(1, x.shape[1], 2)
        state = [zeros, zeros] if name == "lstm" else zeros
        return getattr(t, name)(x, state, flat, False, 1, 0, False, False, False)[0][:, None]

    return function


for op, function, order in (
    ("RNN<hidden_size=2>", "rnn_tanh", [0]),
    ('RNN<hidden_size=2, activations=["Relu"]>', "rnn_relu", [0]),
    ("GRU<hidden_size=2, linear_before_reset=1>", "gru", [1, 0, 2]),
    ("LSTM<hidden_size=2>", "lstm", [0, 2, 3, 1]),
):
    weights = wave(1, 2 * len(order), 4), wave(1, 2 * len(order), 2)
    case(f"{op}(a, b, c)", recurrent(function, order), ROWS[:, None], *weights)
case(
    """y = Loop(b, "", a) <body=g (int64 i, bool go, float[16] u) => (bool on, float[16] v) {
        on = Identity(go) v = Elu(u) }>""",
    lambda t, a, b: call("elu")(t, call("elu")(t, a)),
    POINTS,
    2,
    name="Loop",
)
case(
    """y = Scan(a) <num_scan_inputs=1, body=g (float[4] u) => (float[4] v) {
        p = Softmax(u) v = Log(p) }>""",
    call("log_softmax", 1),
    ROWS,
    name="Scan",
)
case(
    """m = Cast<to=9>(b) y = If(m) <then_branch=g () => (float[16] u) { u = Softplus(a) },
        else_branch=h () => (float[16] v) { v = Log(a) }>""",
    lambda t, a, b: call("softplus")(t, a),
    POINTS,
    1.0,
    name="If",
)
