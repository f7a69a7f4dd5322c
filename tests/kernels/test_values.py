"""The kernels in float32, against torch's own layers in float64."""

import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import nn

from cltune.kernels.convolution import Conv3x3
from cltune.kernels.linear import Linear
from cltune.models.backbones import NormReLU

CHANNELS = st.sampled_from([8, 12, 16, 20, 32, 40, 48, 64, 80, 132])
with_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_close(ours, exact, tolerance=1e-5):
    for value, expected in zip(ours, exact, strict=True):
        assert value.shape == expected.shape
        assert (value - expected).abs().max() <= tolerance * expected.abs().max()


def images(*shape, layout):
    x = torch.randn(*shape, 2)[..., 0]
    return x if layout is None else x.contiguous(memory_format=layout)


LAYOUTS = st.sampled_from([torch.channels_last, torch.contiguous_format, None])


def twin(layer, plain):
    plain.load_state_dict(layer.state_dict())
    return plain.double().train(layer.training)


def with_gradients(function, layer, inputs, gradient):
    inputs = [x.detach().to(gradient.dtype).requires_grad_() for x in inputs]
    y = function(*inputs)
    return y, *torch.autograd.grad(y, [*inputs, *layer.parameters()], gradient)


@pytest.mark.usefixtures("registers")
@with_fixture
@given(st.integers(1, 7), CHANNELS, CHANNELS, st.integers(1, 5), st.integers(1, 5), st.booleans(), LAYOUTS)
def test_convolution_and_its_gradients(called, batch, inputs, outputs, rows, columns, bias, layout):
    called.clear()
    layer = Conv3x3(inputs, outputs, 1, bias)
    plain = twin(layer, nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias))
    x, gradient = (images(batch, n, 4 * rows, 4 * columns, layout=layout) for n in (inputs, outputs))
    assert_close(
        with_gradients(layer, layer, [x], gradient),
        with_gradients(plain, plain, [x], gradient.double()),
        3e-5,
    )
    assert {"convolve", "filter_gradient"} <= called


@pytest.mark.usefixtures("registers")
@pytest.mark.parametrize(("inputs", "side", "stride"), [(3, 8, 1), (16, 6, 1), (16, 8, 2)])
def test_any_other_convolution_is_torchs(called, inputs, side, stride):
    layer, x = Conv3x3(inputs, 16, stride, True), torch.randn(2, inputs, side, side)
    assert torch.equal(layer(x), nn.Conv2d.forward(layer, x))
    assert not called


@pytest.mark.usefixtures("avx512")
@with_fixture
@given(st.integers(1, 300), st.integers(1, 200), st.integers(1, 140), st.booleans())
def test_a_linear_layer_and_its_gradients(called, batch, inputs, outputs, bias):
    called.clear()
    layer = Linear(inputs, outputs, bias)
    plain = twin(layer, nn.Linear(inputs, outputs, bias))
    x, gradient = images(batch, inputs, layout=None), images(batch, outputs, layout=None)
    assert_close(
        with_gradients(layer, layer, [x], gradient), with_gradients(plain, plain, [x], gradient.double())
    )
    assert called == {"linear", "linear_gradients"}


@pytest.mark.usefixtures("avx512")
def test_a_linear_layer_leaves_other_shapes_to_torch(called):
    layer = Linear(4, 3)
    assert [layer(torch.ones(shape)).shape for shape in ((4,), (2, 5, 4), (0, 4))] == [
        (3,),
        (2, 5, 3),
        (0, 3),
    ]
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(torch.ones(2, 5))
    assert not called


@pytest.mark.parametrize("training", [True, False])
def test_a_nan_reaches_the_output(training):
    x = torch.randn(2, 16, 4, 4)
    x[0, 0, 0, 0] = math.nan
    with torch.no_grad():
        assert NormReLU(16).train(training)(Conv3x3(16, 16, 1, False)(x))[0, :, :2, :2].isnan().all()


def test_an_example_does_not_depend_on_its_batch():
    layer, x = Conv3x3(16, 32, 1, False), torch.randn(9, 16, 8, 12)
    assert torch.equal(layer(x), torch.cat([layer(one[None]) for one in x]))
