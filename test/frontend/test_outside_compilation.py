"""Host scopes in traced functions, on the cases of TensorFlow's outside compilation."""

import sys

import numpy as np
import pytest

import ipuc
from ipuc import ipu_scope, ops
from ipuc import outside_compilation_scope as outside

f32 = np.float32


def check(function, args, expected, transfers, **options):
    def on_ipu(*args):
        with ipu_scope("/device:IPU:0"):
            return function(*args)

    for mode in ({"backend": "cpu"}, {"checked": True}, {}):
        jitted = ipuc.jit(on_ipu, **mode, **options)
        np.testing.assert_equal(jitted(*args), expected)
    crossed = jitted.report()["host_transfers"]
    assert (crossed["to_host"]["tensors"], crossed["to_device"]["tensors"]) == transfers
    return jitted


def test_two_scopes():
    def function(x):
        for _ in range(2):
            x *= 2.0
            with outside():
                x *= 2.0
        return x * 2.0

    text = check(function, [2.0], 64, (2, 2)).ir(phase="onnx")
    assert '"outside"' in text and '"outside_1"' in text


def test_no_inputs():
    def function(x):
        x = x * x
        with outside():
            y, z = ops.constant(2.0), ops.constant(3.0)
        return x + y + z

    check(function, [2.0], 9, (0, 2))


def test_no_results(capsys):
    def function(x):
        x = x * x
        with outside():
            ops.print(x, output_stream=sys.stdout, end="")
        return x

    check(function, [2.0], 4, (1, 0))
    assert capsys.readouterr().out == "4" * 3


def test_common_subexpressions():
    def function(x):
        x *= x
        with outside():
            x = (x + 1.0) + (x + 1.0)
        return x + 1.0

    check(function, [1.0], 5, (1, 1))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32])
def test_float64_on_the_host(dtype):
    def function(x):
        x = ops.cast(x * x, dtype=dtype)
        with outside():
            x = ops.cast(x, np.float64) * ops.constant(2.0, dtype=np.float64)
            x = ops.cast(x, dtype)
        return x + ops.constant(2, dtype=dtype)

    jitted = check(function, [f32(0)], 2, (1, 1))
    program = jitted.compile()
    assert [jitted(f32(x)) for x in range(3)] == [2, 4, 10]
    assert jitted(f32(1)).dtype == dtype and jitted.compile() is program


@pytest.mark.parametrize("cluster", [0, 8])
def test_two_inputs_and_results(cluster):
    def function(a, b):
        a, b = a * a, b * b
        with outside():
            a += 1.0
            b += 2.0
        return a * 1.0, b * 2.0

    check(function, [1.0, 2.0], (2, 12), (2, 2), transfer_cluster_bytes=cluster)


@pytest.mark.parametrize(("cluster", "copies"), [(0, 2), (12, 1)])
def test_merged_transfers(cluster, copies):
    def function(a, b):
        a, b = a * 1.0, b * 2.0
        with outside():
            c, d = ops.constant(1.0) + a, ops.constant(2.0) + b
        return a + c, b + d

    args = [np.ones(2, f32), np.ones(1, f32)]
    jitted = check(function, args, ([3, 3], [6]), (2, 2), transfer_cluster_bytes=cluster)
    each_way = {"tensors": 2, "copies": copies, "bytes": 12}
    crossed = jitted.report()["host_transfers"]
    assert crossed["to_host"] == crossed["to_device"] == each_way


def test_vectors():
    def function(x):
        x = x + x
        with outside():
            x = ops.cast(x, np.float64) + ops.constant(2.0, np.float64, shape=(2,))
            x = ops.cast(x, np.float32)
        return x + 2.0

    check(function, [f32([1, 2])], f32([6, 8]), (1, 1))


def test_a_receive_keeps_what_was_sent():
    def function(x):
        x *= x
        with outside():
            y = x + 1.0
        return x * y

    check(function, [2.0], 20, (1, 1))


def test_scope_if_needed():
    def increment(x):
        with ipuc.outside_compilation_scope_if_needed("library"):
            return x + 1.0

    def in_scope(x):
        x *= x
        with outside():
            x = increment(x)
        return x * 2.0

    assert increment(1.0) == 2
    check(lambda x: increment(x * x) * 2.0, [2.0], 10, (1, 1))
    check(in_scope, [2.0], 10, (1, 1))


def test_nesting_is_rejected():
    def function():
        with outside(), outside():
            pass

    with pytest.raises(ValueError, match="Illegal nesting"):
        ipuc.jit(function)()


def test_a_scope_needs_a_trace():
    with pytest.raises(ValueError, match="only allowed in XLA context"), outside():
        pass


def test_scope_in_a_loop():
    def body(v):
        with outside():
            v += 1.0
        return v

    check(lambda: ops.repeat(2, body, inputs=[0.0]), [], 2, (2, 2))


def test_an_exception_names_its_region():
    def positive(x):
        if x < 0:
            raise KeyError("negative")
        return x

    @ipuc.jit
    def function(x):
        x = x + 1.0
        with outside(name="guard"):
            x = ops.callback(positive, x, returns=x)
        return x * 2.0

    with pytest.raises(ipuc.ExecutionError, match=r"guard.*negative"):
        function(-3.0)
    assert function(3.0) == 8


def test_a_second_ipu_needs_the_option():
    def function(x):
        with ipu_scope("/device:IPU:1"):
            return x + 1

    with pytest.raises(ipuc.InvalidInputError, match="IPU 1, which needs ipus=2"):
        ipuc.jit(function)(1)
    assert ipuc.jit(function, ipus=2)(1) == 2
