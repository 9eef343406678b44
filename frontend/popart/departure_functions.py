"""ONNX functions that compute PopART's departures from ONNX.

A function has its own opset, so it can use ops that the model's opset lacks.
"""

from onnx import parser

DOMAIN = "ipuc.popart"

_DEFINITIONS = (
    """RoundHalfAway (x) => (y) {
        wide_half = Constant <value_float = 0.5> ()
        half = CastLike (wide_half, x)
        even = Round (x)
        error = Sub (x, even)
        distance = Abs (error)
        tie = Equal (distance, half)
        sign = Sign (x)
        step = Mul (sign, half)
        outward = Add (x, step)
        untied = Where (tie, outward, x)
        y = Round (untied)
    }""",
    """FiniteBound <largest> (bound) => (y) {
        high = Constant <value_float: float = @largest> ()
        low = Neg (high)
        wide = Cast <to = 1> (bound)
        y = Clip (wide, low, high)
    }""",
    """ScalarLike (value, like) => (y) {
        scalar = Squeeze (value)
        y = CastLike (scalar, like)
    }""",
    """Clamp (x, low, high) => (y) {
        y = Clip (x, low, high)
    }""",
    """AtLeast (x, bound) => (y) {
        reached = LessOrEqual (x, bound)
        y = Where (reached, bound, x)
    }""",
    """AtMost (x, bound) => (y) {
        reached = GreaterOrEqual (x, bound)
        y = Where (reached, bound, x)
    }""",
    """SwitchedDropout (x, ratio, training) => (y, mask) {
        y, mask = Dropout (x, ratio, training)
    }""",
    """Corner (x, like) => (y) {
        ends = Shape (like)
        starts = Sub (ends, ends)
        y = Slice (x, starts, ends)
    }""",
    """ScaledHalf (x, factor) => (y) {
        one = Constant <value_ints = [1]> ()
        element = Reshape (factor, one)
        shape = Shape (factor)
        scale = Reshape (element, shape)
        wide = Cast <to = 1> (x)
        product = Mul (wide, scale)
        y = Cast <to = 10> (product)
    }""",
    """NearestResize <rounding> (x, scales) => (y) {
        wide = Cast <to = 1> (scales)
        y = Resize <
            coordinate_transformation_mode = "asymmetric", nearest_mode: string = @rounding
        > (x, , wide)
    }""",
    """WithAxis <axis> (x) => (y) {
        number = Constant <value_int: int = @axis> ()
        one = Constant <value_ints = [1]> ()
        axes = Reshape (number, one)
        y = Unsqueeze (x, axes)
    }""",
    """JoinedAxes <axis, rest> (x) => (y) {
        before = Shape <end: int = @axis> (x)
        joined = Constant <value_ints = [-1]> ()
        after = Shape <start: int = @rest> (x)
        shape = Concat <axis = 0> (before, joined, after)
        y = Reshape (x, shape)
    }""",
    """BatchMoments (x, like) => (mean, variance) {
        batch = Shape <end = 1> (x)
        count = Size (like)
        rest = Constant <value_ints = [-1]> ()
        channels = Reshape (count, rest)
        layout = Concat <axis = 0> (batch, channels, rest)
        wide = Cast <to = 1> (x)
        rows = Reshape (wide, layout)
        axes = Constant <value_ints = [0, 2]> ()
        centre = ReduceMean (rows, axes)
        offsets = Sub (rows, centre)
        squares = Mul (offsets, offsets)
        spread = ReduceMean (squares, axes)
        shape = Shape (like)
        wide_mean = Reshape (centre, shape)
        wide_variance = Reshape (spread, shape)
        mean = CastLike (wide_mean, like)
        variance = CastLike (wide_variance, like)
    }""",
)
_HEADER = f'<domain: "{DOMAIN}", opset_import: ["" : 21]>\n'
FUNCTIONS = {f.name: f for f in (parser.parse_function(_HEADER + text) for text in _DEFINITIONS)}
