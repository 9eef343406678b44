"""Options: their one declaration, and what they need of one another and of the pipeline."""

import inspect
import re
from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
from xdsl.passes import ModulePass

import ipuc
from ipuc.driver.options.declarations import DECLARATIONS, PASS_FIELDS, Options
from ipuc.driver.pipeline import registry
from ipuc.passes import IpuConvertPrecision, IpuDifferentiate, IpuShard

from support import DEMO, make_model, node, normal
from support.cli import refusal, save

INPUTS = {"x": normal(4, 8)}
WEIGHT = normal(8, 8)
NODES = [
    node("MatMul", "x w", "h", name="product"),
    node("ReduceSumSquare", "h", "loss", keepdims=0),
]
MODEL = make_model(NODES, INPUTS, w=WEIGHT)
STANDARD = ipuc.pipeline()
GRADIENT = {"loss": "loss", "gradients": ["w"]}
TRAINING = {"loss": "loss", "optimizer": "sgd:0.1"}


def compiled(pipeline, **options):
    return ipuc.compile(MODEL, tiles=4, pipeline=pipeline, **options)


def test_help_and_the_signature_list_each_option():
    assert re.findall(r"^(\w+): ", ipuc.compile.__doc__, re.MULTILINE) == list(DECLARATIONS)
    parameters = inspect.signature(ipuc.compile).parameters
    assert list(parameters) == ["model", "example_inputs", *DECLARATIONS]
    assert parameters["ipus"].default == 1


def test_a_pass_has_the_default_of_the_option_that_it_takes():
    for load in registry.passes().values():
        for field in fields(load()):
            if field.name in DECLARATIONS:
                assert field.default == Options().for_pass(field.name), (load(), field.name)


def test_declarations_name_options_that_exist():
    for option in DECLARATIONS.values():
        assert option.needs in (None, *DECLARATIONS)


def test_each_entry_names_the_options_that_its_pass_has_fields_for():
    for slot in STANDARD.stages():
        listed = {*slot.standard.takes.split(), *slot.standard.reads.split()}
        wanted = {PASS_FIELDS[name].name for name in slot.open_fields if name in PASS_FIELDS}
        assert wanted <= listed <= DECLARATIONS.keys(), slot.name


def test_values_take_their_normal_form_and_keep_it_in_a_copy():
    options = Options(
        tiles=np.int64(4), outputs=iter("aba"), shapes={"x": [1, 2]}, target="bow", **TRAINING
    )
    assert (options.tiles, options.outputs, options.shapes) == (4, ("a", "b"), {"x": (1, 2)})
    assert (options.target.name, options.optimizer) == ("bow", ipuc.SGD(0.1))
    assert replace(options) == options
    assert Options(**dict.fromkeys(DECLARATIONS)) == Options()
    with pytest.raises(ipuc.InvalidInputError, match=r"ipus \(--ipus\): expected at most 256"):
        replace(options, ipus=257)


def test_accumulation_reduction_needs_an_optimizer():
    with pytest.raises(ipuc.InvalidInputError, match=r"accumulation_reduction .* needs optimizer"):
        compiled(None, accumulation_reduction="sum")
    assert compiled(None, accumulation_reduction="sum", **TRAINING).weights().keys() == {"w"}


@pytest.mark.parametrize(
    ("name", "options", "absent"),
    [
        ("precision", {"precision": "float16"}, "ipu-convert-precision"),
        ("partials", {"partials": "float16"}, "ipu-plan-convs"),
        ("ipus", {"ipus": 2}, "ipu-shard"),
        ("remote_weights", {"remote_weights": True}, "ipu-offload-weights"),
        ("shapes", {"shapes": {"x": (4, 8)}}, "onnx-fix-shapes"),
        ("constant_weights", {"constant_weights": False}, "onnx-keep-parameters"),
        ("host_nodes", {"host_nodes": ["product"]}, "onnx-fold"),
        ("host_nodes", {"host_nodes": ["product"]}, "onnx-place"),
        ("gradients", GRADIENT, "onnx-keep-parameters"),
        ("gradients", GRADIENT, "ipu-differentiate"),
        ("loss_scaling", GRADIENT | {"loss_scaling": 8}, "ipu-apply-optimizer"),
        ("optimizer", TRAINING, "onnx-keep-parameters"),
        ("optimizer", TRAINING, "ipu-differentiate"),
        ("optimizer", TRAINING, "ipu-apply-optimizer"),
    ],
)
def test_an_option_without_its_pass_is_refused(name, options, absent):
    with pytest.raises(ipuc.InvalidInputError, match=rf"{name} \(--.*\) needs the pass {absent},"):
        compiled(STANDARD.without(absent), **options)


def test_the_command_and_jit_refuse_it_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ("--precision", "float16", "--without", "ipu-convert-precision")
    assert "needs the pass" in refusal("compile", save(NODES, INPUTS, w=WEIGHT), *flags)
    with pytest.raises(ipuc.InvalidInputError, match="needs the pass ipu-shard"):
        ipuc.jit(lambda x: x + x, ipus=2, pipeline=STANDARD.without("ipu-shard"))(INPUTS["x"])


@pytest.mark.parametrize(
    ("options", "absent"),
    [
        ({"inplace": False}, "ipu-inplace"),
        ({"host_fallback": False}, "onnx-place"),
        ({"memory_share": 0.3}, "ipu-offload-weights"),
        ({"precision": "float32"}, "ipu-convert-precision"),
    ],
)
def test_an_option_that_still_holds_without_a_pass_is_accepted(options, absent):
    result = compiled(STANDARD.without(absent), **options).run(INPUTS)["loss"]
    np.testing.assert_allclose(result, np.square(INPUTS["x"] @ WEIGHT).sum(), rtol=1e-5)


def test_an_option_that_any_pass_would_honour_needs_one_of_them():
    edited = STANDARD.without("ipu-sink-widening").without("ipu-offload-weights")
    edited = edited.without("ipu-plan-convs").without("ipu-merge-products")
    edited = edited.without("vertex-share-syncs")
    with pytest.raises(ipuc.InvalidInputError, match=r"memory_share .* the pass ipu-to-vertex"):
        compiled(edited.without("ipu-to-vertex"), memory_share=0.3)


class MyPrecision(IpuConvertPrecision):
    name = "my-precision"


class MyDifferentiate(IpuDifferentiate):
    name = "my-differentiate"


class Idle(ModulePass):
    name = "idle"

    def apply(self, ctx, op):
        pass


@pytest.mark.parametrize(
    "edited",
    [
        STANDARD.replace("ipu-convert-precision", MyPrecision),
        STANDARD.replace("ipu-convert-precision", MyPrecision(precision="float16")),
        STANDARD.without("ipu-convert-precision").insert_after("ipu-fold-affine", MyPrecision()),
    ],
)
def test_a_replacement_that_takes_the_option_counts(edited):
    assert "xf16>" in compiled(edited, precision="float16").ir("ipu")


@pytest.mark.parametrize("new", [Idle, IpuShard(ipus=3)])
def test_a_replacement_that_ignores_the_option_does_not_count(new):
    with pytest.raises(ipuc.InvalidInputError, match="needs the pass ipu-shard"):
        compiled(STANDARD.replace("ipu-shard", new), ipus=2)


def test_a_replacement_counts_only_for_the_pass_that_it_replaced():
    edited, options = STANDARD.replace("ipu-differentiate", MyDifferentiate), {"loss_scaling": 8}
    found = compiled(edited, **GRADIENT, **options).run(INPUTS)["Gradient___w"]
    np.testing.assert_allclose(found, 2 * INPUTS["x"].T @ INPUTS["x"] @ WEIGHT, 1e-4, 1e-4)
    with pytest.raises(ipuc.InvalidInputError, match="needs the pass ipu-apply-optimizer"):
        compiled(edited.without("ipu-apply-optimizer"), **GRADIENT, **options)


def test_a_class_with_a_required_field_that_is_no_option_is_refused():
    @dataclass(frozen=True)
    class Unroll(Idle):
        factor: int

    with pytest.raises(ipuc.InvalidInputError, match="needs factor: give an instance"):
        compiled(STANDARD.insert_after("ipu-cse", Unroll))


NUMBERS = [name for name, option in DECLARATIONS.items() if option.kind.parse in (int, float)]
FIGURES = [figure.name for figure in fields(ipuc.Target)[1:]]


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("value", [10**30, 10**400, float("inf"), float("nan")], ids=range(4))
def test_every_numeric_option_has_an_upper_bound(name, value):
    value = {"batch": value} if name == "dims" else value
    with pytest.raises(ipuc.InvalidInputError, match=rf"^{name} .*: expected"):
        ipuc.compile(DEMO, **{name: value})


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_of_a_target_has_an_upper_bound_and_a_default(name):
    with pytest.raises(ipuc.InvalidInputError, match=f"{name} must be at most"):
        ipuc.Target(**{name: 2**63 - 1})
    assert ipuc.Target(**{name: None}) == ipuc.Target()


def test_the_largest_figures_compile_and_too_many_tiles_do_not():
    most = {figure.name: figure.metadata["bounds"][1] for figure in fields(ipuc.Target)[1:]}
    target = ipuc.Target(**most | {"reserved_bytes": 0})
    report = ipuc.compile(DEMO, dims={"batch": 1}, target=target, tiles=64).report()
    assert report["cycles"]["total"] > target.sync_cycles
    with pytest.raises(ipuc.InvalidInputError, match="tiles in all"):
        ipuc.compile(DEMO, dims={"batch": 1}, target=target, ipus=256)
