"""An op for each row of the table of elementwise functions: `ipu.add` is `AddOp`."""

from xdsl.traits import Commutative, OpTrait

from ...codelets.functions import FUNCTIONS
from .base import define_op
from .elementwise import MapOp

MAP_OPS: dict[str, type[MapOp]] = {}
"""The class of each elementwise op, by the name of its function."""


def _map_op(function: str, *traits: OpTrait) -> type[MapOp]:
    MAP_OPS[function] = define_op(function, MapOp, __name__, traits, FUNCTION=FUNCTIONS[function])
    return MAP_OPS[function]


NegOp = _map_op("neg")
AbsOp = _map_op("abs")
SignOp = _map_op("sign")
SquareOp = _map_op("square")
ReluOp = _map_op("relu")
ExpOp = _map_op("exp")
Expm1Op = _map_op("expm1")
LogOp = _map_op("log")
Log1pOp = _map_op("log1p")
SqrtOp = _map_op("sqrt")
RsqrtOp = _map_op("rsqrt")
CbrtOp = _map_op("cbrt")
ReciprocalOp = _map_op("reciprocal")
SigmoidOp = _map_op("sigmoid")
TanhOp = _map_op("tanh")
ErfOp = _map_op("erf")
GeluOp = _map_op("gelu")
GeluErfOp = _map_op("gelu_erf")
FloorOp = _map_op("floor")
CeilOp = _map_op("ceil")
RoundOp = _map_op("round")
SinOp = _map_op("sin")
CosOp = _map_op("cos")
TanOp = _map_op("tan")
AsinOp = _map_op("asin")
AcosOp = _map_op("acos")
AtanOp = _map_op("atan")
SinhOp = _map_op("sinh")
CoshOp = _map_op("cosh")
AsinhOp = _map_op("asinh")
AcoshOp = _map_op("acosh")
AtanhOp = _map_op("atanh")
IsNanOp = _map_op("is_nan")
IsInfOp = _map_op("is_inf")
NotOp = _map_op("not")
PopulationCountOp = _map_op("population_count")
AddOp = _map_op("add", Commutative())
SubOp = _map_op("sub")
MulOp = _map_op("mul", Commutative())
DivOp = _map_op("div")
StrictDivOp = _map_op("strict_div")
ToFloat8Op = _map_op("to_float8")
ThreefryOp = _map_op("threefry")
WherePositiveOp = _map_op("where_positive")
PowOp = _map_op("pow")
FmodOp = _map_op("fmod")
ModOp = _map_op("mod")
MaxOp = _map_op("max", Commutative())
MinOp = _map_op("min", Commutative())
Atan2Op = _map_op("atan2")
AndOp = _map_op("and", Commutative())
OrOp = _map_op("or", Commutative())
XorOp = _map_op("xor", Commutative())
ShiftLeftOp = _map_op("shift_left")
ShiftRightOp = _map_op("shift_right")
EqualOp = _map_op("equal", Commutative())
NotEqualOp = _map_op("not_equal", Commutative())
LessOp = _map_op("less")
LessEqualOp = _map_op("less_equal")
GreaterOp = _map_op("greater")
GreaterEqualOp = _map_op("greater_equal")
WhereOp = _map_op("where")
ClipOp = _map_op("clip")
