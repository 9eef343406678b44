"""`torch.compile` with our backend behaves as eager PyTorch does."""

import copy

import pytest

import ipuc

from support.modules import STRICT, F, nn, torch

pytestmark = STRICT


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch.compiler.reset()


def compiled(function, **settings):
    return torch.compile(function, backend="ipuc", options={"tiles": 4}, **settings)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dynamic", [None, True])
def test_it_follows_new_shapes_numbers_and_weights(dynamic):
    module = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3), nn.LeakyReLU(0.2))
    function = lambda x, factor: (module(x) * factor, len(x))  # noqa: E731
    ours = compiled(function, dynamic=dynamic)
    for rows, factor in (2, 0.5), (5, 0.5), (5, 3.0):
        x = torch.randn(rows, 4)
        nn.init.normal_(module[0].weight)
        assert_same(ours(x, factor), function(x, factor))


def test_results_have_their_strides_aliases_and_need_of_gradients():
    def function(cache, x, weight):
        y = (x * weight).view(2, 3, 4)
        return cache[1], y.transpose(0, 1), y[0], y.detach() * 2, x.sum(0).expand(2, 12), x.t() + 1

    given = torch.zeros(3, 4), torch.randn(2, 12), torch.ones(12, requires_grad=True)
    results = compiled(function)(*given)
    for actual, expected in zip(results, function(*given), strict=True):
        assert_same(actual, expected)
        assert (actual.stride(), actual.requires_grad) == (
            expected.stride(),
            expected.requires_grad,
        )
    results[0].fill_(7)
    assert given[0][1].tolist() == [7] * 4 and results[1].data_ptr() == results[2].data_ptr()


def test_writes_in_place_reach_the_arguments():
    def function(x, y):
        hidden = x.tanh()
        torch._dynamo.graph_break()
        hidden += x
        y[::2].mul_(2)
        return hidden + x

    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    assert_same(compiled(function)(ours[1:5], ours[2:6]), function(theirs[1:5], theirs[2:6]))
    assert_same(ours, theirs)


def test_random_numbers_are_those_of_eager_pytorch():
    def function(x):
        first = F.dropout(x.t(), 0.5) + torch.randn_like(x).t()
        torch._dynamo.graph_break()
        return first, torch.rand(3), torch.bernoulli(x.sigmoid()), torch.randint(9, (4,))

    x, ours, found = torch.randn(5, 6), compiled(function), []
    for each in (ours, function):
        torch.manual_seed(3)
        found.append([each(x), each(x), torch.rand(2)])
    assert_same(*found)


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(4, 6, 3, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU(inplace=True)),
        *(nn.ConvTranspose2d(6, 4, 3, 2, 1, 1, groups=2), nn.MaxPool2d(3, 1), nn.GroupNorm(2, 4)),
        *(nn.AvgPool2d(3, 2, 1, True, False), nn.Conv2d(4, 2, 2, dilation=2), nn.Dropout(0.2)),
    ), torch.randn(2, 4, 8, 9)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(9, 8, padding_idx=0), layer), torch.randint(9, (2, 5))


@pytest.mark.parametrize("build", [convolutional, transformer])
def test_training_follows_pytorch_with_nothing_on_the_host(build):
    module, x = build()
    twin = copy.deepcopy(module)
    for own, call in (module, compiled(module)), (twin, twin):
        optimizer = torch.optim.SGD(own.parameters(), 0.1)
        torch.manual_seed(1)
        for _ in range(2):
            optimizer.zero_grad()
            call(x).sin().mean().backward()
            optimizer.step()
    assert_same(module.state_dict(), twin.state_dict())


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_layers_of_inference_run_on_the_tiles(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        attended = layer.self_attn(x, x, x, key_padding_mask=padding)
        return layer(x), layer(x, src_key_padding_mask=padding), attended

    with torch.no_grad():
        assert_same(compiled(function)(x), function(x))


def test_autocast_and_complex_results_keep_their_types():
    layer, x = nn.Linear(16, 8), torch.randn(4, 16)

    def function(x):
        with torch.autocast("cpu", torch.bfloat16):
            logits = layer(x)
        return logits, torch.view_as_complex(logits.float().view(4, 4, 2)) * 2j

    with torch.no_grad(), pytest.warns(ipuc.CompileWarning, match="aten.complex"):
        torch.testing.assert_close(compiled(function)(x), function(x), atol=5e-2, rtol=0)


def test_a_mode_is_accepted_and_an_option_of_training_is_not():
    assert_same(
        torch.compile(torch.neg, backend="ipuc", mode="max-autotune")(torch.ones(2)), -torch.ones(2)
    )
    with pytest.raises(Exception, match="cannot take replicas"):
        torch.compile(torch.abs, backend="ipuc", options={"replicas": 2})(torch.ones(2))
