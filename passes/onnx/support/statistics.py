"""Finds the parameter behind a running statistic of a BatchNormalization."""

from xdsl.ir import SSAValue

from ....dialects import onnx


def without_factor(statistic: SSAValue) -> tuple[SSAValue, SSAValue | None]:
    """The parameter and the factor, if `statistic` is their product. Otherwise itself, and None.

    A factor of (n - 1)/n makes the parameter an unbiased variance, as PyTorch's is.
    """
    if isinstance(product := statistic.owner, onnx.MulOp):
        parameter, factor = product.operands
        if isinstance(parameter.owner, onnx.ParameterOp):
            return parameter, factor
    return statistic, None
