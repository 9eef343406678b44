"""What a file from PyTorch's older, TorchScript exporter lets one infer about its initializers.

That exporter writes parameters and buffers alike. It keeps each one's key in the `state_dict`,
unless it has folded the tensor into a nameless one, such as a linear layer's transposed weight.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from onnx import ModelProto, NodeProto

from .subgraph_weights import subgraphs

_NAMELESS = re.compile(r".*::.*|(val_)?\d+")
_LAYER_KEY = re.compile(r"(.*\.)?((in|q|k|v)_proj_)?(weight|bias)(_(ih|hh|hr)(_l\d+(_reverse)?)?)?")
"""The keys that the layers of `torch.nn` give their parameters."""
_PRODUCTS = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_LAYERS = (
    *(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS")),
    *("PRelu", "RNN", "GRU", "LSTM"),
)
"""The ops whose operands, from the second on, are hardly ever anything but parameters."""
_GROUP_NORM = ("Reshape", "InstanceNormalization")
_NAMELESS_AFTER = {"Mul": [_GROUP_NORM], "Add": [("Mul", *_GROUP_NORM), ("MatMul",)]}
"""What a scale or a bias that has lost its name follows, from the last node to the first."""
_VIEWS = ("Cast", "Concat", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")


class OlderExport:
    """The graph of such a file."""

    def __init__(self, model: ModelProto) -> None:
        graphs = [model.graph, *(graph for _, graph in subgraphs(model))]
        nodes = [node for graph in graphs for node in graph.node]
        shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
        self._producers = {name: node for node in nodes for name in node.output}
        self._readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in nodes:
            for name in dict.fromkeys(node.input):
                self._readers[name].append(node)
        self._module_sizes = Counter(
            _module(node) for node in nodes if node.op_type not in ("Cast", "Constant")
        )
        self.merged = {
            node.output[0]: node.input[0]
            for node in nodes
            if node.op_type == "Identity" and node.input[0] in shapes
        }
        """The name of each tensor that the exporter dropped, and of the equal one that it kept."""
        self._kept = {name: name for name in shapes} | self.merged
        self._vectors = {
            name for name, kept in self._kept.items() if sum(n > 1 for n in shapes[kept]) < 2
        }

    def possible_buffers(self) -> set[str]:
        """The initializers that are not plainly a layer's weights or biases."""
        return {
            kept
            for name, kept in self._kept.items()
            for node, operand in self._reads(name)
            if not self._is_plain(name, node, operand)
        }

    def _reads(self, name: str) -> Iterator[tuple[NodeProto, str]]:
        """Each node that computes with the elements of a tensor, and the view that it reads."""
        views, seen = [name], {name}
        for view in views:
            for node in self._readers[view]:
                if node.op_type in _VIEWS:
                    views += [output for output in node.output if output not in seen]
                    seen.update(node.output)
                elif node.op_type != "Shape" and self.merged.keys().isdisjoint(node.output):
                    yield node, view

    def _is_plain(self, name: str, node: NodeProto, operand: str) -> bool:
        """Whether `node` reads the tensor `name`, as its `operand`, as a layer reads a parameter.

        So "fc.weight" in a product is plain, but "filters" is not, nor "loss.weight" in a loss.
        """
        if node.op_type in _LAYERS and operand != node.input[0]:
            return True
        is_vector = name in self._vectors
        if _LAYER_KEY.fullmatch(name):
            is_affine = is_vector and node.op_type in ("Add", "Mul")
            return is_affine or node.op_type in (*_PRODUCTS, "Gather")
        if not _NAMELESS.fullmatch(name):
            return False
        if node.op_type in _PRODUCTS:
            is_whole_module = not _module(node) or self._module_sizes[_module(node)] == 1
            return is_whole_module or self._has_bias(node)
        chains = _NAMELESS_AFTER.get(node.op_type, ())
        return is_vector and any(self._follows(node, *chain) for chain in chains)

    def _has_bias(self, product: NodeProto) -> bool:
        sums = (node for node in self._readers[product.output[0]] if node.op_type == "Add")
        terms = [*product.input[2:], *(name for node in sums for name in node.input)]
        biases = (name for name in terms if _NAMELESS.fullmatch(name) or _LAYER_KEY.fullmatch(name))
        return any(name in self._vectors for name in biases)

    def _follows(self, node: NodeProto, *kinds: str) -> bool:
        """Whether `node` reads the end of a chain of nodes, whose `kinds` are given backwards."""
        sources = (self._producers[name] for name in node.input if name in self._producers)
        return not kinds or any(
            source.op_type == kinds[0] and self._follows(source, *kinds[1:]) for source in sources
        )


def _module(node: NodeProto) -> str:
    """The path of the module that called a node, such as "/fc/" for "/fc/MatMul", if it has one."""
    return "".join(node.name.rpartition("/")[:2])
