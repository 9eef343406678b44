"""Our quicker ops keep xDSL's checks."""

import pytest
from xdsl.dialects.builtin import f32
from xdsl.ir import Block, Region
from xdsl.utils.exceptions import VerifyException

from ipuc.dialects import onnx
from ipuc.dialects.attributes import Int, Text

X = Block(arg_types=[f32]).args[0]
SOUND = {"operands": [X], "result_types": [f32], "properties": {"axis": Int(0)}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"operands": [X, X]}, "Expected 1 operand"),
        ({"result_types": []}, "Expected 1 result"),
        ({"regions": [Region()]}, "Expected 0 regions"),
        ({"properties": {"axis": Text("0")}}, "should be of base attribute"),
        ({"properties": {"axis": Int(0), "other": Int(0)}}, "'other' is not defined"),
    ],
)
def test_a_sound_op_does_not_vouch_for_a_malformed_one(change, message):
    onnx.SoftmaxOp.create(**SOUND).verify_()
    malformed = onnx.SoftmaxOp.create(**SOUND | change)
    for _ in range(2):
        with pytest.raises(VerifyException, match=message):
            malformed.verify_()
