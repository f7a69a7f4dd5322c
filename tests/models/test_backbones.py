import copy

import pytest
import torch
from torch.func import functional_call, stack_module_state, vmap
from torchvision.models import resnet18

from cltune.engine.devices import configured
from cltune.errors import OptionError
from cltune.models.backbones import ProjectingBlock, ResidualBlock, mlp, resnet, slim_resnet18, zenke

CIFAR = (3, 32, 32)


@pytest.mark.parametrize(
    ("make", "shape", "options", "features", "parameters"),
    [
        (resnet, CIFAR, {}, 64, 464_154),
        (resnet, CIFAR, {"conv_bias": True}, 64, 465_290),
        (resnet, CIFAR, {"depth": 20}, 64, 269_722),
        (slim_resnet18, CIFAR, {}, 160, 1_094_750),
        (slim_resnet18, CIFAR, {"width": 64}, 512, 11_173_962),
        (zenke, CIFAR, {}, 512, 1_250_858),
        (mlp, (1, 28, 28), {}, 100, 89_610),
        (mlp, (7,), {"hidden": ()}, 7, 80),
    ],
)
def test_parameter_counts_with_a_ten_way_head(make, shape, options, features, parameters):
    net = make(shape, **options)
    assert net(torch.rand(2, *shape)).shape == (2, features)
    assert sum(p.numel() for p in net.parameters()) + 10 * (features + 1) == parameters


def test_the_shortcut_subsamples_and_pads_channels_on_both_sides():
    block = ResidualBlock(2, 4, bias=False).eval()
    torch.nn.init.zeros_(block.bn2.weight)
    x = torch.rand(1, 2, 5, 5)
    zeros = torch.zeros(1, 1, 3, 3)
    assert torch.equal(block(x), torch.cat([zeros, x[:, :, ::2, ::2], zeros], 1))


@pytest.mark.parametrize("training", [True, False])
def test_the_wide_slim_resnet_is_torchvisions_with_a_stem_for_small_images(training):
    ours, theirs = slim_resnet18(CIFAR, 64).train(training), resnet18().train(training)
    theirs.conv1 = torch.nn.Conv2d(3, 64, 3, padding=1, bias=False)
    theirs.maxpool = theirs.fc = torch.nn.Identity()
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.state_dict().values(), strict=True)))
    x = torch.rand(4, *CIFAR)
    torch.testing.assert_close(ours(x), theirs(x), atol=1e-3, rtol=1e-3)


def test_resnet_starts_as_he_et_al():
    torch.manual_seed(0)
    assert resnet(CIFAR)[-2].conv2.weight.std().item() == pytest.approx((2 / (64 * 9)) ** 0.5, rel=0.02)


@pytest.mark.parametrize(
    "make", [mlp, zenke, lambda shape: resnet(shape, depth=8, width=3), lambda shape: slim_resnet18(shape, 2)]
)
def test_stacked_and_channels_last_equal_plain(make):
    nets = [make((3, 11, 14)).double().train(make is not zenke) for _ in range(2)]
    x = torch.rand(2, 4, 3, 11, 14, dtype=torch.float64)
    before = x.clone()
    parameters, buffers = stack_module_state(nets)
    stacked = vmap(lambda *each: functional_call(nets[0], each[:2], each[2]))(parameters, buffers, x)
    stacked.square().sum().backward()
    for run, net in enumerate(nets):
        strided = copy.deepcopy(net)(x[run].contiguous(memory_format=torch.channels_last))
        plain = net(x[run])
        plain.square().sum().backward()
        torch.testing.assert_close(stacked[run], plain)
        torch.testing.assert_close(strided, plain)
        for name, parameter in net.named_parameters():
            torch.testing.assert_close(parameters[name].grad[run], parameter.grad)
        for name, buffer in net.named_buffers():
            torch.testing.assert_close(buffers[name][run], buffer)
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("make", "side", "features"), [(zenke, 10, 512), (resnet, 5, 64), (slim_resnet18, 9, 160)]
)
def test_the_smallest_images_train_in_a_batch_of_one(make, side, features):
    assert make((1, side, side))(torch.rand(1, 1, side, side)).shape == (1, features)
    with pytest.raises(OptionError, match=f"at least {side}×{side}.*data.size"):
        make((1, side, side - 1))
    with pytest.raises(OptionError, match=r"model\.name: .* needs images"):
        make((784,))


@pytest.mark.parametrize("depth", [2, 18])
def test_an_impossible_depth_is_refused(depth):
    with pytest.raises(OptionError, match=r"model\.depth: must be 6n \+ 2"):
        resnet(CIFAR, depth)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("width", [2, 7, 12, 20])
def test_a_narrow_shortcut_has_the_right_gradient_in_channels_last(width, threads):
    torch.manual_seed(0)
    shortcut = ProjectingBlock(width, 2 * width).shortcut[0]
    x = torch.randn(10, width, 32, 32).contiguous(memory_format=torch.channels_last)
    exact = shortcut.weight.detach().double().requires_grad_()
    torch.nn.functional.conv2d(x.double(), exact, stride=2).square().mean().backward()
    with configured(x.device, "float32", threads):
        shortcut(x).square().mean().backward()
    torch.testing.assert_close(shortcut.weight.grad, exact.grad.float())
