"""Untidy models that onnxruntime runs: stale shapes, odd dimensions and branches that misfit."""

import numpy as np
import onnx
import pytest

import ipuc
from ipuc.passes.onnx.support.dimensions import extent_of, with_solved_parts
from ipuc.utils.grouping import Finding, grouped_lines

from support import assert_same, check_model, make_model, node, normal, reference

pytestmark = pytest.mark.filterwarnings("error::ipuc.CompileWarning")
YES, NO = np.array([True]), np.array([False])


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')


def shapes_of(inputs):
    return {name: x.shape for name, x in inputs.items()}


@pytest.mark.parametrize("declared", ["7,3", "6", "2,3,1"])
def test_a_stale_output_shape_is_a_warning(declared):
    model, inputs = (
        parse(f"(float[N,3] x) => (float[{declared}] y) {{y = Relu(x)}}"),
        {"x": normal(2, 3)},
    )
    with pytest.warns(ipuc.CompileWarning, match="output 'y' is declared as"):
        check_model(model, inputs, dims={"N": 2}, tiles=4)


def test_stale_shapes_of_inner_tensors_and_subgraphs_are_ignored():
    text = """(float[N,3] x, bool[1] c) => (float[N,3] y)
        <float[7,3] r, int64 trips = {2}> {
        r = Relu(x)
        s = If(c) <then_branch = t () => (float[7,3] a) <float[7,3] n> {n = Neg(r) a = Exp(n)},
                   else_branch = e () => (float[7,3] b) {b = Sin(r)}>
        y = Loop(trips, "", s) <body = l (int64 i, bool go, float[7,3] v)
                                => (bool on, float[7,3] w) {on = Identity(go) w = Add(v, v)}>
    }"""
    inputs = {"x": normal(2, 3), "c": YES}
    expected = reference(parse(text.replace("7,3", "N,3")), inputs)
    check_model(parse(text), inputs, expected=expected, dims={"N": 2}, tiles=4)


def test_one_name_may_stand_for_unrelated_dimensions():
    model = make_model([node("MatMul", "a b", "y")], {"a": ("None", "None"), "b": ("None", 4)})
    inputs = {"a": normal(2, 3), "b": normal(3, 4)}
    check_model(model, inputs, shapes=shapes_of(inputs), tiles=4)
    check_model(model, inputs, shapes={"a": (2, 3)}, dims={"None": 3}, tiles=4)
    with pytest.raises(ipuc.InvalidInputError, match=r"several sizes: .* --shape b=Nx4"):
        ipuc.compile(model, shapes={"a": (2, 3)})


def decoder(whole="past + seq"):
    nodes = [node("Concat", "cache x", "all", axis=0), node("Mul", "all mask", "y")]
    return make_model(nodes, {"cache": ("past",), "x": ("seq",), "mask": (whole,)})


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"past": 5, "seq": 2}},
        {"dims": {"past + seq": 7, "seq": 2}},
        {"shapes": {"cache": (5,), "x": (2,)}},
        {"shapes": {"mask": (7,), "x": (2,)}},
    ],
)
def test_a_formula_follows_from_its_parts_and_a_part_from_the_whole(options):
    check_model(
        decoder(), {"cache": normal(5), "x": normal(2), "mask": normal(7)}, tiles=4, **options
    )


def test_only_the_missing_part_of_a_formula_is_asked_for():
    with pytest.raises(ipuc.InvalidInputError) as refusal:
        ipuc.compile(decoder(), dims={"seq": 2})
    assert (
        str(refusal.value) == "dimension 'past' of input 'cache' is open: set it with --dim past=N"
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2*a+b", 17),
        ("((a - 1)//2) + 1", 4),
        ("floor(a/2 - 1/2) + Max(a, b)", 10),
        ("ceiling(a/b)", 3),
        ("x.0_dim + 1", 2),
        *((name, None) for name in ("a/2", "b - a", "a//0", "a**a", "a + c", "2a", "a +", "-1")),
        *((name, None) for name in ("print(a)", "a.real + 1", "max()", "(" * 140 + "a")),
    ],
)
def test_formulas_are_only_arithmetic(name, expected):
    assert extent_of(name, {"a": 7, "b": 3, "x.0_dim": 1}) == expected


def test_a_part_is_solved_for_only_if_one_extent_gives_the_whole():
    assert with_solved_parts({"a + b": 9, "2*b + 1": 7}).items() >= {"a": 6, "b": 3}.items()
    for known in ({"(a + 1)//2": 1}, {"2*a": 7}, {"a + 5": 3}, {"a*b": 0, "b": 0}):
        assert with_solved_parts(known) == known


MISFITS = {
    "in inference": "<int64[2] one = {1, 4}> {[bad] k = Reshape(x, one) a = Add(x, k)}",
    "in a rule": "<float[2] b = {1, 2}> {[bad] k = Gemm<transB = 1>(x, x, b) a = MatMul(k, x)}",
}


def branching(misfit, condition="Identity(c)"):
    return parse(f"""(float[N,4] x, bool[1] c) => (float[N,4] y) {{
        d = {condition}
        [choice] y = If(d) <then_branch = t () => (float[N,4] a) {MISFITS[misfit]},
                            else_branch = e () => (float[N,4] b) {{b = Mul(x, x)}}>
    }}""")


@pytest.mark.parametrize("misfit", MISFITS)
@pytest.mark.parametrize(("condition", "sound"), [("Identity(c)", NO), ("Not(c)", YES)])
def test_a_branch_that_misfits_is_an_error_only_when_it_is_taken(
    misfit, condition, sound, tmp_path
):
    model, inputs = branching(misfit, condition), {"x": normal(3, 4), "c": sound}
    with pytest.warns(ipuc.CompileWarning, match="'choice'.*then branch.*'bad'.*--value c="):
        executable = check_model(model, inputs, dims={"N": 3}, tiles=4)
    executable.save(tmp_path / "p.ipux")
    for program, checked in ((executable, False), (ipuc.load(tmp_path / "p.ipux"), True)):
        with pytest.raises(ipuc.ExecutionError, match=r"'choice'.*then branch cannot run.*'bad'"):
            program.run(inputs | {"c": ~sound}, checked=checked)
        assert_same(program.run(inputs), reference(model, inputs))


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_misfit_that_is_taken_at_compile_time_is_an_error_then(misfit):
    model, options = branching(misfit), {"dims": {"N": 3}, "tiles": 4}
    check_model(model, {"x": normal(3, 4), "c": NO}, values={"c": False}, **options)
    with pytest.raises(ipuc.InvalidInputError, match="node 'bad'"):
        ipuc.compile(model, values={"c": True}, **options)


def test_the_sound_branch_has_its_gradient_and_its_replicas():
    model, x = branching("in inference", "Not(c)"), normal(2, 3, 4)
    model.graph.node.append(node("ReduceSum", "y", "loss", keepdims=0))
    options = {"loss": "loss", "gradients": ["x"], "replicas": 2, "ipus": 2, "tiles": 4}
    with pytest.warns(ipuc.CompileWarning, match="will fail"):
        executable = ipuc.compile(model, dims={"N": 3}, **options)
    found = executable.run({"x": x, "c": [YES, YES]}, checked=True)
    np.testing.assert_allclose(found["Gradient___x"], 2 * x, rtol=1e-6)
    with pytest.raises(ipuc.ExecutionError, match="'bad'"):
        executable.run({"x": x, "c": [YES, NO]})


def test_a_misfit_in_a_loop_is_checked_on_each_trip():
    model = parse("""(float[N,4] x, int64 at) => (float[N,4] y) <int64 trips = {3}> {
        y = Loop(trips, "", x) <body = l (int64 i, bool go, float[N,4] v)
                                => (bool on, float[N,4] w) {
            on = Identity(go)
            c = Equal(i, at)
            w = If(c) <then_branch = t () => (float[N,4] a) <int64[2] one = {1, 4}>
                           {[bad] a = Reshape(v, one)},
                       else_branch = e () => (float[N,4] b) {b = Add(v, v)}>
        }>
    }""")
    inputs = {"x": normal(3, 4), "at": np.int64(3)}
    with pytest.warns(ipuc.CompileWarning, match="will fail"):
        executable = check_model(model, inputs, dims={"N": 3}, tiles=4)
    with pytest.raises(ipuc.ExecutionError, match="'bad'"):
        executable.run(inputs | {"at": 2})


def test_a_misfit_inside_a_branch_on_the_host_fails_only_if_both_are_taken():
    model = parse(f"""(float[N,4] x, bool[1] c, bool[1] d) => (float[M,4] y) {{
        y = If(d) <else_branch = e () => (float[M,4] f) {{f = Concat<axis = 0>(x, x)}},
                   then_branch = t () => (float[N,4] g) {{
            g = If(c) <then_branch = u () => (float[N,4] a) {MISFITS["in inference"]},
                       else_branch = v () => (float[N,4] b) {{b = Neg(x)}}>
        }}>
    }}""")
    with pytest.warns(ipuc.CompileWarning):
        executable = ipuc.compile(model, dims={"N": 3}, tiles=4)
    for c, d in ((NO, YES), (YES, NO)):
        inputs = {"x": normal(3, 4), "c": c, "d": d}
        assert_same(executable.run(inputs), reference(model, inputs))
    with pytest.raises(ipuc.ExecutionError, match="'bad'"):
        executable.run({"x": normal(3, 4), "c": YES, "d": YES})


@pytest.mark.parametrize("window", ["window", ""])
def test_an_stft_takes_a_signal_without_its_last_axis(window):
    nodes = [node("STFT", ["x", "step", window, "length"], "y", onesided=1)]
    weights = {"step": np.int64(4), "length": np.int64(8), "window": normal(8)}
    inputs = {"x": normal(2, 20)}
    check_model(make_model(nodes, inputs, weights=weights), inputs, tiles=4)


def test_refusals_and_warnings_are_grouped_and_the_report_keeps_each_node():
    nodes = [node("Neg", [f"x{i}"], [f"x{i + 1}"], f"n{i}") for i in range(36)]
    model = make_model(nodes, {"x0": normal(2, dtype=np.float64)})
    line = "36 nodes (Neg), 'n0', 'n1', 'n2' and 33 more: the tiles cannot hold the type f64"
    with pytest.warns(ipuc.CompileWarning) as caught:
        report = ipuc.compile(model, tiles=4).report()
    assert str(caught[0].message).split("\n  ")[1:] == [line]
    assert [op["name"] for op in report["host_ops"]] == [f"n{i}" for i in range(36)]
    with pytest.raises(ipuc.UnsupportedError) as refusal:
        ipuc.compile(model, host_fallback=False)
    assert str(refusal.value).split("\n  ")[2:] == [line]


def test_causes_that_differ_in_shapes_or_names_are_one():
    causes = [
        "it is inside node 'a' (If), of [1, 2] and tensor<2x3xf32>",
        "it is inside node 'b' (If), of [7] and tensor<?xf32>",
        "it is inside node 'b' (If), of [7] and tensor<?xf64>",
        "its operand 'axes' is late",
        "its operand 'ends' is late",
    ]
    lines = grouped_lines(Finding(f"n{i}", "Op", cause) for i, cause in enumerate(causes))
    assert lines[0] == f"2 nodes (Op), 'n0', 'n1': {causes[0]} (the rest are alike)"
    assert lines[1:] == [f"node 'n{i}' (Op): {causes[i]}" for i in (2, 3, 4)]
