"""Decision trees as tables, from either of ONNX's two forms, and the walk through them."""

from dataclasses import dataclass

import numpy as np

from ...dialects import onnx
from ...target.dtypes import Array
from .scores import floats

_COMPARISONS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_MODES = (*_COMPARISONS, "BRANCH_MEMBER", "LEAF")
"""The kinds of node, in the order of TreeEnsemble's codes for them."""
_MEMBER, _LEAF = _MODES.index("BRANCH_MEMBER"), _MODES.index("LEAF")


@dataclass(frozen=True)
class Forest:
    """Trees whose branches are numbered from 0 up, and whose leaves from -1 down."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    takes_missing: Array
    """For each branch, whether its test holds for a NaN."""
    children: Array
    """[2, branches]: where each branch leads if its test fails, and if it holds."""
    members: Array
    """The `_pairs` of each BRANCH_MEMBER with each value in its set."""
    weights: Array
    """[leaves, targets], with NaN where a leaf says nothing of a target."""

    def leaves(self, rows: Array) -> Array:
        """Returns [trees, rows]: the leaf that each row reaches, as an index into `weights`."""
        reached = np.repeat(self.roots, len(rows))
        walking = np.flatnonzero(reached >= 0)
        for _ in range(len(self.modes) + 1):
            if not walking.size:
                return ~reached.reshape(len(self.roots), len(rows))
            at = reached[walking]
            holds = self._holds(at, rows[walking % len(rows), self.features[at]])
            reached[walking] = following = self.children[holds.astype(np.intp), at]
            walking = walking[following >= 0]
        raise ValueError("a tree has a cycle")

    def _holds(self, at: Array, values: Array) -> Array:
        modes, thresholds = self.modes[at], self.thresholds[at]
        holds = self.takes_missing[at] & np.isnan(values)
        for code, compare in enumerate(_COMPARISONS.values()):
            if (chosen := modes == code).any():
                holds |= chosen & compare(values, thresholds)
        if self.members.size:
            holds |= np.isin(_pairs(at, values), self.members)
        return holds


def _pairs(branches: Array, values: Array) -> Array:
    """Returns each branch with its value as one complex number, which numpy can search for."""
    return np.stack([branches, values], 1, dtype=np.float64).view(np.complex128)[:, 0]


def _flags(op: onnx.OnnxOp, count: int) -> Array:
    return np.array(op.settings().get("nodes_missing_value_tracks_true") or [0] * count, bool)


def of_ensemble(op: onnx.TreeEnsembleOp) -> Forest:
    """Returns the trees of a TreeEnsemble, which lists branches and leaves apart."""
    settings, modes = op.settings(), op.nodes_modes.array

    def children(side: str) -> Array:
        numbers = np.array(settings[f"nodes_{side}nodeids"])
        return np.where(settings[f"nodes_{side}leafs"], ~numbers, numbers)

    listed = np.zeros(0) if op.membership_values is None else op.membership_values.array
    ends = np.isnan(listed)
    owners = np.flatnonzero(modes == _MEMBER)[np.cumsum(ends)[~ends]]
    targets, values = np.array(op.leaf_targetids.data), op.leaf_weights.array
    weights = np.full((len(values), settings.get("n_targets", targets.max() + 1)), np.nan)
    weights[np.arange(len(values)), targets] = values
    return Forest(
        roots=np.array(op.tree_roots.data),
        modes=modes,
        features=np.array(op.nodes_featureids.data),
        thresholds=op.nodes_splits.array,
        takes_missing=_flags(op, len(modes)),
        children=np.stack([children("false"), children("true")]),
        members=_pairs(owners, listed[~ends]),
        weights=weights,
    )


def of_node_list(op: onnx.OnnxOp, prefix: str, targets: int) -> Forest:
    """Returns the trees of a classifier or regressor, whose weights' attributes have `prefix`."""
    settings = op.settings()
    if unknown := set(settings["nodes_modes"]) - set(_MODES):
        raise ValueError(f"the mode {min(unknown)!r} is unknown")
    modes = np.array([_MODES.index(mode) for mode in settings["nodes_modes"]])
    trees, is_leaf = np.array(settings["nodes_treeids"]), modes == _LEAF
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    keys = zip(settings["nodes_treeids"], settings["nodes_nodeids"], strict=True)
    by_key = dict(zip(keys, numbers.tolist(), strict=True))

    def numbered(trees: Array, name: str, chosen: Array | slice) -> Array:
        keys = zip(trees[chosen].tolist(), np.array(settings[name])[chosen].tolist(), strict=True)
        try:
            return np.array([by_key[key] for key in keys], np.intp)
        except KeyError as error:
            raise ValueError("tree {} has no node {}".format(*error.args[0])) from None

    weighted = numbered(np.array(settings[f"{prefix}_treeids"]), f"{prefix}_nodeids", slice(None))
    # Old exporters also give weights to branches, which count for nothing.
    at = ~weighted[weighted < 0], np.array(settings[f"{prefix}_ids"])[weighted < 0]
    weights = np.full((is_leaf.sum(), targets), np.nan)
    weights[at] = 0
    np.add.at(weights, at, floats(op, f"{prefix}_weights")[weighted < 0])
    sides = [numbered(trees, f"nodes_{side}nodeids", ~is_leaf) for side in ("false", "true")]
    return Forest(
        roots=numbers[np.sort(np.unique(trees, return_index=True)[1])],
        modes=modes[~is_leaf],
        features=np.array(settings["nodes_featureids"])[~is_leaf],
        thresholds=floats(op, "nodes_values")[~is_leaf],
        takes_missing=_flags(op, len(modes))[~is_leaf],
        children=np.stack(sides),
        members=np.zeros(0, np.complex128),
        weights=weights,
    )
