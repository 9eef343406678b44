"""Runs a small PopART script, and the formulas that its results are compared with."""

import numpy as np

from ipuc import popart

F32 = np.float32


def gradient(name):
    return popart.reservedGradientPrefix() + name


class Script:
    """One model, built and run for one step, the way PopART's operator tests do."""

    def __init__(self, opset=None):
        opsets = opset and {"ai.onnx": opset, "ai.graphcore": 1}
        self.builder = popart.Builder(opsets=opsets)
        self.feeds = {}

    @property
    def onnx(self):
        return self.builder.aiOnnx

    def input(self, array):
        name = self.builder.addInputTensor(popart.TensorInfo(array))
        self.feeds[name] = array
        return name

    def inputs(self, *arrays):
        return [self.input(array) for array in arrays]

    def run(self, anchors, train=False, patterns=None, inplace=True):
        """The anchors' values. Training minimises the mean of the first."""
        self.builder.addOutputTensor(anchors[0])
        if not isinstance(patterns, popart.Patterns):
            listed = popart.PatternsLevel.Minimal if patterns is None else patterns
            patterns = popart.Patterns(listed).enableRuntimeAsserts(patterns is None)
        patterns.InPlace = inplace
        flow = popart.DataFlow(1, {name: popart.AnchorReturnType("All") for name in anchors})
        make, settings = popart.InferenceSession, {}
        if train:
            loss = self.builder.aiGraphcore.identityloss([anchors[0]])
            make = popart.TrainingSession
            settings = {"loss": loss, "optimizer": popart.ConstSGD(0.01)}
        with popart.DeviceManager().createCpuDevice() as device:
            model = self.builder.getModelProto()
            session = make(
                fnModel=model, dataFlow=flow, deviceInfo=device, patterns=patterns, **settings
            )
            results = session.initAnchorArrays()
            session.prepareDevice()
            session.weightsFromHost()
            session.run(popart.PyStepIO(self.feeds, results))
        return [results[name] for name in anchors]

    def check(self, expected, atol=1e-8, **settings):
        """`expected` maps anchors to values, which must match in shape and type too."""
        found = self.run(list(expected), **settings)
        for (name, wanted), value in zip(expected.items(), found, strict=True):
            assert (value.shape, value.dtype) == (wanted.shape, wanted.dtype), name
            np.testing.assert_allclose(value, wanted, 1e-5, atol, equal_nan=False, err_msg=name)


def mean_gradient(array):
    return np.full(array.shape, 1 / array.size, F32)


def summed_to(shape, array):
    """Undoes a broadcast."""
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(a for a, extent in enumerate(shape) if extent == 1), keepdims=True)


def conv_transpose(x, w, group=1, strides=None, pads=None, output_padding=None):
    """Each input element adds a scaled kernel to the result, which is then cropped. In float64."""
    field, kernel = np.array(x.shape[2:]), w.shape[2:]
    strides, pads = strides or [1] * len(field), pads or [0] * 2 * len(field)
    extents = (field - 1) * strides + kernel + (output_padding or 0)
    fan_in, fan_out = len(w) // group, w.shape[1]
    y = np.zeros((len(x), fan_out * group, *extents))
    for n, channel, *place in np.ndindex(x.shape):
        starts = [channel // fan_in * fan_out, *np.multiply(place, strides)]
        window = [slice(at, at + size) for at, size in zip(starts, w.shape[1:], strict=True)]
        y[(n, *window)] += float(x[(n, channel, *place)]) * w[channel].astype(float)
    return y[(..., *map(slice, pads[: len(field)], extents - pads[len(field) :]))]


def instance_norm(x, scale, bias, upstream, epsilon):
    """The result, and the gradients of the three operands. In float64."""
    x, field = x.astype(float), tuple(range(2, x.ndim))
    scale, bias = (v.astype(float).reshape(-1, *[1] * len(field)) for v in (scale, bias))
    deviation = np.sqrt(x.var(field, keepdims=True) + epsilon)
    unit = (x - x.mean(field, keepdims=True)) / deviation
    g = upstream * scale
    dx = g - g.mean(field, keepdims=True) - unit * (g * unit).mean(field, keepdims=True)
    others = (0, *field)
    return unit * scale + bias, dx / deviation, (upstream * unit).sum(others), upstream.sum(others)


def options(**fields):
    made = popart.SessionOptions()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def session_of(model, anchors, loss=None, optimizer=None, batches=1, ipus=1, **fields):
    """A session that is ready to run. `fields` are those of its `SessionOptions`."""
    model = model.getModelProto() if hasattr(model, "getModelProto") else model
    flow = popart.DataFlow(batches, anchors)
    device = popart.DeviceManager().createIpuModelDevice({"numIPUs": ipus})
    make, training = (
        (popart.TrainingSession, (loss, optimizer)) if loss else (popart.InferenceSession, ())
    )
    session = make(model, flow, *training, device, userOptions=options(**fields))
    session.prepareDevice()
    session.weightsFromHost()
    return session


def step(session, inputs):
    anchors = session.initAnchorArrays()
    session.run(popart.PyStepIO(inputs, anchors))
    return anchors


def weights_of(session, **shapes):
    arrays = {id: np.empty(shape, F32) for id, shape in shapes.items()}
    session.weightsToHost()
    session.readWeights(popart.PyWeightsIO(arrays))
    return arrays
