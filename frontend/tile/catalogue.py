"""The table of elementwise, reducing and indexing primitives, under JAX's names.

Each row is an assignment, so that editors and type checkers know the names.
"""

from functools import partial

from . import elementwise
from .elementwise import both_forms, elementwise_primitive, function_forms
from .indexing import gather, scatter_primitive
from .primitive import Primitive
from .reductions import cumulative_primitive, reduction_primitive
from .shapes import reshape

__all__ = [
    "abs_inplace_p", "abs_p", "acos_inplace_p", "acos_p", "acosh_inplace_p", "acosh_p",
    "add_inplace_p", "add_p", "and_inplace_p", "and_p", "asin_inplace_p", "asin_p",
    "asinh_inplace_p", "asinh_p", "atan2_inplace_p", "atan2_p", "atan_inplace_p", "atan_p",
    "atanh_inplace_p", "atanh_p", "bitcast_convert_type_p", "cbrt_inplace_p", "cbrt_p",
    "ceil_inplace_p", "ceil_p", "clamp_inplace_p", "clamp_p", "convert_element_type_p",
    "cos_inplace_p", "cos_p", "cosh_inplace_p", "cosh_p", "cummax_p", "cummin_p", "cumprod_p",
    "cumsum_p", "div_inplace_p", "div_p", "eq_inplace_p", "eq_p", "erf_inplace_p", "erf_p",
    "exp_inplace_p", "exp_p", "expm1_inplace_p", "expm1_p", "floor_inplace_p", "floor_p",
    "gather_p", "ge_inplace_p", "ge_p", "gt_inplace_p", "gt_p", "integer_pow_inplace_p",
    "integer_pow_p", "is_finite_inplace_p", "is_finite_p", "le_inplace_p", "le_p",
    "log1p_inplace_p", "log1p_p", "log_inplace_p", "log_p", "logistic_inplace_p", "logistic_p",
    "lt_inplace_p", "lt_p", "max_inplace_p", "max_p", "min_inplace_p", "min_p", "mul_inplace_p",
    "mul_p", "ne_inplace_p", "ne_p", "neg_inplace_p", "neg_p", "not_inplace_p", "not_p",
    "or_inplace_p", "or_p", "population_count_inplace_p", "population_count_p", "pow_inplace_p",
    "pow_p", "reduce_and_p", "reduce_max_p", "reduce_min_p", "reduce_or_p", "reduce_prod_p",
    "reduce_sum_p", "rem_inplace_p", "rem_p", "reshape_p", "rotation2d_p", "round_inplace_p",
    "round_p", "rsqrt_inplace_p", "rsqrt_p", "scaled_add_p", "scaled_sub_p", "scatter_add_p",
    "scatter_max_p", "scatter_min_p", "scatter_mul_p", "scatter_p", "select_n_p",
    "shift_left_inplace_p", "shift_left_p", "shift_right_arithmetic_inplace_p",
    "shift_right_arithmetic_p", "shift_right_logical_inplace_p", "shift_right_logical_p",
    "sign_inplace_p", "sign_p", "sin_inplace_p", "sin_p", "sinh_inplace_p", "sinh_p",
    "sqrt_inplace_p", "sqrt_p", "square_inplace_p", "square_p", "sub_inplace_p", "sub_p",
    "tan_inplace_p", "tan_p", "tanh_inplace_p", "tanh_p", "xor_inplace_p", "xor_p",
]  # fmt: skip

# Elementwise. The result of an in-place form takes the address of its first operand, but only
# if nothing reads that operand afterwards.
abs_p, abs_inplace_p = function_forms("abs")
neg_p, neg_inplace_p = function_forms("neg")
sign_p, sign_inplace_p = function_forms("sign")
square_p, square_inplace_p = function_forms("square")
exp_p, exp_inplace_p = function_forms("exp")
expm1_p, expm1_inplace_p = function_forms("expm1")
log_p, log_inplace_p = function_forms("log")
log1p_p, log1p_inplace_p = function_forms("log1p")
sqrt_p, sqrt_inplace_p = function_forms("sqrt")
rsqrt_p, rsqrt_inplace_p = function_forms("rsqrt")
cbrt_p, cbrt_inplace_p = function_forms("cbrt")
tanh_p, tanh_inplace_p = function_forms("tanh")
erf_p, erf_inplace_p = function_forms("erf")
floor_p, floor_inplace_p = function_forms("floor")
ceil_p, ceil_inplace_p = function_forms("ceil")
sin_p, sin_inplace_p = function_forms("sin")
cos_p, cos_inplace_p = function_forms("cos")
tan_p, tan_inplace_p = function_forms("tan")
asin_p, asin_inplace_p = function_forms("asin")
acos_p, acos_inplace_p = function_forms("acos")
atan_p, atan_inplace_p = function_forms("atan")
sinh_p, sinh_inplace_p = function_forms("sinh")
cosh_p, cosh_inplace_p = function_forms("cosh")
asinh_p, asinh_inplace_p = function_forms("asinh")
acosh_p, acosh_inplace_p = function_forms("acosh")
atanh_p, atanh_inplace_p = function_forms("atanh")
not_p, not_inplace_p = function_forms("not")
population_count_p, population_count_inplace_p = function_forms("population_count")
add_p, add_inplace_p = function_forms("add")
sub_p, sub_inplace_p = function_forms("sub")
mul_p, mul_inplace_p = function_forms("mul")
div_p, div_inplace_p = function_forms("div")
pow_p, pow_inplace_p = function_forms("pow")
max_p, max_inplace_p = function_forms("max")
min_p, min_inplace_p = function_forms("min")
atan2_p, atan2_inplace_p = function_forms("atan2")
and_p, and_inplace_p = function_forms("and")
or_p, or_inplace_p = function_forms("or")
xor_p, xor_inplace_p = function_forms("xor")
shift_left_p, shift_left_inplace_p = function_forms("shift_left")
logistic_p, logistic_inplace_p = function_forms("logistic", "sigmoid")
rem_p, rem_inplace_p = function_forms("rem", "fmod")
eq_p, eq_inplace_p = function_forms("eq", "equal")
ne_p, ne_inplace_p = function_forms("ne", "not_equal")
lt_p, lt_inplace_p = function_forms("lt", "less")
le_p, le_inplace_p = function_forms("le", "less_equal")
gt_p, gt_inplace_p = function_forms("gt", "greater")
ge_p, ge_inplace_p = function_forms("ge", "greater_equal")
shift_right_logical_p, shift_right_logical_inplace_p = both_forms(
    "shift_right_logical", 2, partial(elementwise.shift_right, "u")
)
shift_right_arithmetic_p, shift_right_arithmetic_inplace_p = both_forms(
    "shift_right_arithmetic", 2, partial(elementwise.shift_right, "i")
)
round_p, round_inplace_p = both_forms("round", 1, elementwise.round_to_nearest)
integer_pow_p, integer_pow_inplace_p = both_forms("integer_pow", 1, elementwise.integer_pow)
clamp_p, clamp_inplace_p = both_forms("clamp", 3, elementwise.clamp)
is_finite_p, is_finite_inplace_p = both_forms("is_finite", 1, elementwise.is_finite)
scaled_add_p = elementwise_primitive("scaled_add", 3, partial(elementwise.scaled, "add"))
scaled_sub_p = elementwise_primitive("scaled_sub", 3, partial(elementwise.scaled, "sub"))
convert_element_type_p = elementwise_primitive("convert_element_type", 1, elementwise.convert)
bitcast_convert_type_p = elementwise_primitive("bitcast_convert_type", 1, elementwise.reinterpret)
select_n_p = Primitive("select_n", elementwise.select_n)
rotation2d_p = Primitive("rotation2d", elementwise.rotation2d)
reshape_p = Primitive("reshape", reshape)

# Reductions of the last axes of a shard.
reduce_sum_p = reduction_primitive("reduce_sum", "add", kinds="fiu")
reduce_prod_p = reduction_primitive("reduce_prod", "mul", kinds="fiu")
reduce_max_p = reduction_primitive("reduce_max", "max", kinds="fiub")
reduce_min_p = reduction_primitive("reduce_min", "min", kinds="fiub")
reduce_and_p = reduction_primitive("reduce_and", "min", kinds="b")
reduce_or_p = reduction_primitive("reduce_or", "max", kinds="b")

# Running results along an axis of a shard.
cumsum_p = cumulative_primitive("cumsum", "add")
cumprod_p = cumulative_primitive("cumprod", "mul")
cummax_p = cumulative_primitive("cummax", "max")
cummin_p = cumulative_primitive("cummin", "min")

# Rows of a shard.
gather_p = Primitive("gather", gather)
scatter_p = scatter_primitive("scatter", "replace")
scatter_add_p = scatter_primitive("scatter_add", "add")
scatter_mul_p = scatter_primitive("scatter_mul", "mul")
scatter_max_p = scatter_primitive("scatter_max", "max")
scatter_min_p = scatter_primitive("scatter_min", "min")
