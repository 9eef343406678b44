"""The operators of `ai.onnx.ml` against onnxruntime, with random attributes."""

import itertools
import random

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ipuc

from support import RANDOM, assert_same, normal, reference
from support.host import node_model, run_on_host

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
MODES = ["BRANCH_" + mode for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
NUMBERS = [np.float32, np.float64, np.int64, np.int32]
FEATURES = 3


def samples(r, dtypes=NUMBERS):
    """Rows of multiples of a half, so that some meet a threshold, after a row of zeros."""
    x = RANDOM.integers(-6, 7, (20, FEATURES)) / 2
    x[0] = 0
    return x.astype(r.choice(dtypes))


def floats(count):
    return normal(count).tolist()


def labels(r, count, integers="classlabels_ints"):
    numbers = r.sample(range(9), count)
    return r.choice([{integers: numbers}, {"classlabels_strings": [f"c{n}" for n in numbers]}])


def transform(r, is_one_score=False):
    """With one score for two classes, onnxruntime's PROBIT leaves a column unwritten."""
    return r.choice(TRANSFORMS[: -1 if is_one_score else None])


def perhaps(r, **settings):
    return r.choice([{}, settings])


def scaler(r):
    count = r.choice([1, FEATURES])
    return [samples(r)], {"offset": floats(count), "scale": floats(count)}


def normalizer(r):
    return [samples(r)[r.choice([1, ...])]], {"norm": r.choice(["MAX", "L1", "L2"])}


def binarizer(r):
    return [samples(r, [np.float32])], {"threshold": 0.5}


def imputer(r):
    x, count = samples(r, [np.float32, np.int64]), r.choice([1, FEATURES])
    if x.dtype == np.int64:
        return [x], {"imputed_value_int64s": [7, 8, 9][:count], "replaced_value_int64": 1}
    x[x == 2] = np.nan
    replaced = perhaps(r, replaced_value_float=np.nan)
    return [x[r.choice([1, ...])]], {"imputed_value_floats": floats(count), **replaced}


def feature_vectorizer(r):
    x = samples(r)[r.choice([1, ...])]
    return [x, -x], {"inputdimensions": [r.randint(2, 4), r.randint(2, 4)]}


def array_feature_extractor(r):
    return [samples(r)[r.choice([1, ...])], np.array(r.choice([1, [2, 0], [[1], [1]]]))], {}


def texts(x):
    return x.astype(int).astype(str).astype(object)


def one_hot_encoder(r):
    x = samples(r, NUMBERS[:3])[r.choice([1, ...])]
    return r.choice(
        [([x], {"cats_int64s": [2, -1, 0]}), ([texts(x)], {"cats_strings": ["1", "0"]})]
    )


def label_encoder(r):
    x, opset = samples(r, [np.float32]), r.choice([1, 2, 4])
    inputs = {"floats": np.where(x == 3, np.nan, x), "int64s": x.astype(int), "strings": texts(x)}
    if opset == 1:
        settings = {"classes_strings": ["2", "0", "-1"], **perhaps(r, default_int64=9)}
        return [inputs[r.choice(["int64s", "strings"])]], settings | {"opset": 1}
    lists = {
        "floats": [0.5, np.nan if opset == 4 else 1.0, -2.0],
        "int64s": [1, 0, -2],
        "strings": ["1", "0", "-2"],
    }
    source, result = r.choice(list(lists)), r.choice(list(lists))
    settings = {f"keys_{source}": lists[source], f"values_{result}": lists[result]}
    if opset == 4 and source != "floats" and r.random() < 0.5:
        settings = {
            "keys_tensor": tensor(lists[source], inputs[source].dtype),
            "values_tensor": tensor([0.1, 0.2, 0.3], np.float64),
            "default_tensor": tensor([7], np.float64),
        }
    return [inputs[source]], settings | {"opset": opset}


def category_mapper(r):
    x = samples(r, [np.int64])
    return [r.choice([x, texts(x)])], {"cats_int64s": [1, 2, 1], "cats_strings": ["0", "0", "2"]}


def linear_regressor(r):
    count = r.randint(1, 3)
    settings = {"targets": count, "coefficients": floats(count * FEATURES)}
    settings |= perhaps(r, intercepts=floats(count)) | {"post_transform": r.choice(TRANSFORMS)}
    return [samples(r, [np.float32])], settings


def linear_classifier(r):
    count = r.randint(1, 3)
    settings = {"coefficients": floats(count * FEATURES), "intercepts": floats(count)}
    settings |= labels(r, max(count, 2)) | {"post_transform": transform(r, count == 1)}
    return [samples(r)], settings


def kernel(r, vectors):
    return {
        "kernel_type": r.choice(["LINEAR", "POLY", "RBF", "SIGMOID"]),
        "kernel_params": [0.2, 0.3, 2.0],
        "support_vectors": floats(vectors * FEATURES),
    }


def svm_regressor(r):
    settings = {"coefficients": floats(FEATURES), "rho": floats(1), "kernel_params": [0.0] * 3}
    settings |= perhaps(r, n_supports=5, coefficients=floats(5), **kernel(r, 5))
    settings |= perhaps(r, one_class=1) | {"post_transform": r.choice(TRANSFORMS)}
    return [samples(r, [np.float32])], settings


def svm_classifier(r):
    classes = r.randint(2, 4)
    counts, pairs = [r.randint(1, 3) for _ in range(classes)], classes * (classes - 1) // 2
    settings = {"coefficients": floats(classes * FEATURES), "rho": floats(pairs)}
    settings |= {"kernel_params": [0.0] * 3, "post_transform": r.choice(TRANSFORMS[:-1])}
    if classes == 2 or r.random() < 0.8:
        settings |= kernel(r, sum(counts)) | perhaps(r, prob_a=floats(pairs), prob_b=floats(pairs))
        settings |= {
            "vectors_per_class": counts,
            "coefficients": floats((classes - 1) * sum(counts)),
        }
    return [samples(r)], settings | labels(r, classes)


def with_gaps(x):
    return np.where(x == 2.5, np.nan, x) if x.dtype.kind == "f" else x


def node_list(r, prefix, targets, draw):
    """Three full trees of depth 0 to 2. Each leaf has a weight for each of `targets`."""
    nodes, weights = [], []
    for tree in range(3):
        branches = r.choice([0, 1, 3, 3])
        for n in range(2 * branches + 1):
            test = (r.randrange(FEATURES), r.randint(-3, 3) / 2, r.randint(0, 1))
            if n < branches:
                nodes.append((tree, n, r.choice(MODES), 2 * n + 1, 2 * n + 2, *test))
            else:
                nodes.append((tree, n, "LEAF", 0, 0, *test))
                weights += [(tree, n, target, draw()) for target in targets]
    names = "treeids nodeids modes truenodeids falsenodeids featureids values"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = itertools.chain(zip(*nodes, strict=True), zip(*weights, strict=True))
    return dict(zip(names, columns, strict=True)) | {"post_transform": r.choice(TRANSFORMS)}


def tree_regressor(r):
    count = r.randint(1, 3)
    settings = node_list(r, "target", range(count), lambda: r.uniform(-0.1, 0.3))
    settings |= {
        "n_targets": count,
        "aggregate_function": r.choice(["SUM", "AVERAGE", "MIN", "MAX"]),
    }
    return [with_gaps(samples(r, NUMBERS[:2]))], settings | perhaps(r, base_values=floats(count))


def tree_classifier(r):
    count, lowest = r.randint(2, 4), r.choice([0, -0.3])
    scored = range(count) if count > 2 else [r.choice([0, 0, 1])]
    settings = node_list(r, "class", scored, lambda: r.uniform(lowest, 0.3))
    settings |= labels(r, count, "classlabels_int64s") | {
        "post_transform": transform(r, count == 2)
    }
    if scored != [1]:
        settings |= perhaps(r, base_values=floats(len(scored)))
    return [with_gaps(samples(r))], settings


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def tree_ensemble(r):
    x, count = np.abs(with_gaps(samples(r, NUMBERS[:2])) * 2), r.randint(1, 3)
    modes = [r.choice([*range(6), 6, 6]) for _ in range(4)]
    sets = [value for mode in modes if mode == 6 for value in (*r.sample(range(7), 3), np.nan)]
    return [x], {
        "opset": 5,
        "tree_roots": [0, 3],
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_featureids": r.choices(range(FEATURES), k=4),
        "nodes_splits": tensor(r.choices(range(5), k=4), x.dtype),
        "nodes_missing_value_tracks_true": r.choices([0, 1], k=4),
        "nodes_truenodeids": [1, 0, 2, 4],
        "nodes_trueleafs": [0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 5],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": r.choices(range(count), k=6),
        "leaf_weights": tensor(RANDOM.uniform(-0.1, 0.4, 6), x.dtype),
        "n_targets": count,
        "aggregate_function": r.randrange(4),
        "post_transform": r.choice([0, 3, 4]),  # onnxruntime swaps the codes 1 and 2
    } | ({"membership_values": tensor(sets, x.dtype)} if sets else {})


CASES = {
    "ArrayFeatureExtractor": array_feature_extractor,
    "Binarizer": binarizer,
    "CategoryMapper": category_mapper,
    "FeatureVectorizer": feature_vectorizer,
    "Imputer": imputer,
    "LabelEncoder": label_encoder,
    "LinearClassifier": linear_classifier,
    "LinearRegressor": linear_regressor,
    "Normalizer": normalizer,
    "OneHotEncoder": one_hot_encoder,
    "SVMClassifier": svm_classifier,
    "SVMRegressor": svm_regressor,
    "Scaler": scaler,
    "TreeEnsemble": tree_ensemble,
    "TreeEnsembleClassifier": tree_classifier,
    "TreeEnsembleRegressor": tree_regressor,
}


def ml_model(op, inputs, opset=3, **settings):
    outputs = 2 if op.endswith("Classifier") else 1
    return node_model(op, inputs, outputs, opset, "ai.onnx.ml", **settings)


def assert_agrees(found, expected):
    for name in [name for name, value in expected.items() if value.dtype == object]:
        np.testing.assert_array_equal(found.pop(name), expected.pop(name), strict=True)
    assert_same(found, expected, 2e-4)


@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
@pytest.mark.parametrize("op", CASES)
def test_agrees_with_onnxruntime(op):
    for seed in range(60):
        inputs, settings = CASES[op](random.Random(seed))
        model, feeds = ml_model(op, inputs, **settings)
        expected = reference(model, feeds)
        if seed < 3:
            assert_agrees(ipuc.compile(model, tiles=4).run(feeds), expected)
        else:
            assert_agrees(dict(zip(expected, run_on_host(model, inputs), strict=True)), expected)


@pytest.mark.parametrize("op", CASES)
def test_no_rows_give_no_rows(op):
    inputs, settings = CASES[op](random.Random(5))
    count = len(inputs) if op == "FeatureVectorizer" else 1
    full = [np.atleast_2d(x) for x in inputs[:count]] + inputs[count:]
    empty = [x[:0] for x in full[:count]] + inputs[count:]
    expected = reference(*ml_model(op, full, **settings)).values()
    found = run_on_host(ml_model(op, empty, **settings)[0], empty)
    assert [(y.shape, y.dtype) for y in found] == [(y[:0].shape, y.dtype) for y in expected]


def test_the_codes_of_a_tree_ensembles_transforms_are_onnxs():
    inputs, settings = tree_ensemble(random.Random(5))
    raw, softmax, logistic = (
        run_on_host(
            ml_model("TreeEnsemble", inputs, **settings | {"post_transform": c})[0], inputs
        )[0]
        for c in range(3)
    )
    np.testing.assert_allclose(softmax, np.exp(raw) / np.exp(raw).sum(1, keepdims=True), 1e-5)
    np.testing.assert_allclose(logistic, 1 / (1 + np.exp(-raw)), 1e-5)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "class_treeids": [0, 0, 0, 0],
    "class_nodeids": [1, 1, 2, 2],
    "class_ids": [0, 1, 0, 1],
    "class_weights": [2.0, -2.0, -3.0, 3.0],
    "classlabels_int64s": [4, 7],
}
SIDES = np.float32([[-1], [1]])


@pytest.mark.parametrize(
    ("base", "scores"),
    [
        ({}, [[2, -2], [-3, 3]]),
        ({"base_values": [0.5]}, [[2.5, -2], [-2.5, 3]]),
        ({"base_values": [0.5, -0.25]}, [[2.5, -2.25], [-2.5, 2.75]]),
    ],
)
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_two_classes_that_both_have_scores_follow_the_text_of_onnx(base, scores, transform):
    """CatBoost writes this. onnxruntime gives the labels 0 and 1, and mixes up the scores."""
    model, _ = ml_model(
        "TreeEnsembleClassifier", [SIDES], post_transform=transform, **base, **STUMP
    )
    labels, found = run_on_host(model, [SIDES])
    expected = np.float32(scores) if transform == "NONE" else 1 / (1 + np.exp(-np.float32(scores)))
    assert labels.tolist() == [4, 7]
    assert_same({"scores": found}, {"scores": expected})


@pytest.mark.parametrize(("child", "message"), [(0, "a tree has a cycle"), (5, "has no node 5")])
def test_a_malformed_tree_is_an_error(child, message):
    settings = STUMP | {"nodes_truenodeids": [child, 0, 0]}
    with pytest.raises(ipuc.ExecutionError, match=f"the_node.*{message}"):
        run_on_host(ml_model("TreeEnsembleClassifier", [SIDES], **settings)[0], [SIDES])


def test_a_label_that_is_declared_for_one_row_as_lightgbm_does_is_a_warning():
    stump = STUMP | {"classlabels_int64s": [0, 1]}
    model, feeds = ml_model("TreeEnsembleClassifier", [SIDES], **stump)
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y0", TensorProto.INT64, [1]))
    with pytest.warns(ipuc.CompileWarning, match="'y0' is declared as tensor<1xi64>"):
        executable = ipuc.compile(model, host_nodes=["the_node"], tiles=4)
    assert executable.run(feeds)["y0"].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("op", "entries", "settings"),
    [
        ("DictVectorizer", {"b": 2.5, "z": 1.0}, {"string_vocabulary": ["a", "b"]}),
        ("DictVectorizer", {3: 2.5}, {"int64_vocabulary": [3, 1]}),
        *(
            ("CastMap", {3: 2.5, 0: -1.0}, {"cast_to": to, "map_form": form, "max_map": 5})
            for to in ("TO_FLOAT", "TO_INT64", "TO_STRING")
            for form in ("DENSE", "SPARSE")
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::ipuc.CompileWarning")
def test_maps(op, entries, settings):
    model, _ = ml_model(op, [SIDES], **settings)
    key = TensorProto.STRING if "b" in entries else TensorProto.INT64
    values = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, values))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x0": entries})
    assert_agrees(dict(ipuc.compile(model, tiles=4).run({"x0": entries})), {"y0": expected})
