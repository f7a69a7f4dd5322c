"""The papers' backbones. Each maps (B, *input_shape) to features (B, d); the trainer adds the head."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from cltune.errors import OptionError
from cltune.models.linear import Linear
from cltune.options import Count

_CHANNELS_IN_A_REGISTER = 16


def loads_weights(options: Mapping[str, object]) -> bool:
    """Whether a built-in model with these options starts from trained weights."""
    return bool(options.get("pretrained") or options.get("weights") or options.get("revision"))


class ConvNet(nn.Sequential):
    """Layers that give the same result when the images have channels-last strides."""

    channels_last = True


class NormReLU(nn.BatchNorm2d):
    """A layer that computes relu(batch_norm(x) + shortcut)."""

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        y = super().forward(x)
        return (y if shortcut is None else y.add_(shortcut)).relu_()


class ResidualBlock(nn.Module):
    """Two 3×3 convolutions around a shortcut without parameters (He et al. 2016, option A)."""

    def __init__(self, inputs: int, outputs: int, bias: bool) -> None:
        super().__init__()
        self.padding = outputs - inputs
        self.conv1 = _he_conv(inputs, outputs, bias, stride=2 if self.padding else 1)
        self.bn1 = NormReLU(outputs)
        self.conv2 = _he_conv(outputs, outputs, bias)
        self.bn2 = NormReLU(outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv2(self.bn1(self.conv1(x)))
        if self.padding:
            before = self.padding // 2
            x = F.pad(_every_other_pixel(x), (0, 0, 0, 0, before, self.padding - before))
        return self.bn2(residual, x)


class Projection(nn.Conv2d):
    """A 1×1 convolution of every other row and column."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 1, stride=2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.in_channels >= _CHANNELS_IN_A_REGISTER:
            return super().forward(x)
        # With fewer, a stride and channels-last, oneDNN crashes or gives a wrong gradient (oneDNN#6035).
        return F.conv2d(_every_other_pixel(x), self.weight)


class ProjectingBlock(nn.Module):
    """Two 3×3 convolutions around a shortcut that has a 1×1 convolution where the size halves (option B)."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        halves = inputs != outputs
        self.conv1, self.bn1 = _conv(inputs, outputs, 2 if halves else 1), NormReLU(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs), NormReLU(outputs)
        self.shortcut = nn.Sequential()
        if halves:
            self.shortcut.extend([Projection(inputs, outputs), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv2(self.bn1(self.conv1(x))), self.shortcut(x))


class GlobalAverage(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.avg_pool2d(x, x.shape[2:]).flatten(1)  # the gradient of a mean would not be channels-last


def linear() -> nn.Module:
    """No backbone: the head reads the inputs, such as those of data.features."""
    return nn.Flatten()


def mlp(input_shape: tuple[int, ...], hidden: tuple[Count, ...] = (100, 100)) -> nn.Module:
    """Fully connected layers with ReLU."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise((math.prod(input_shape), *hidden)):
        layers += [Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def zenke(input_shape: tuple[int, ...]) -> nn.Module:
    """The four-layer CNN of Zenke et al. 2017, with dropout."""
    channels, height, width = image_shape(input_shape, "zenke", smallest=10)
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise((channels, 32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.Conv2d(outputs, outputs, 3)]
        # ReLU and max-pooling commute, and in this order ReLU sees a quarter of the values.
        layers += [nn.MaxPool2d(2), nn.ReLU(), nn.Dropout2d(0.25)]
        height, width = (height - 2) // 2, (width - 2) // 2
    return ConvNet(*layers, nn.Flatten(), nn.Linear(64 * height * width, 512), nn.ReLU(), nn.Dropout(0.5))


def resnet(
    input_shape: tuple[int, ...], depth: Count = 32, width: Count = 16, conv_bias: bool = False
) -> nn.Module:
    """The CIFAR ResNet of He et al. 2016, of depth 8, 14, 20, 26, 32, ..."""
    # Below 5 pixels the last stage is 1×1, where batch norm cannot train on a batch of one.
    channels, _, _ = image_shape(input_shape, "resnet", smallest=5)
    blocks, remainder = divmod(depth - 2, 6)
    if remainder or blocks < 1:
        raise OptionError(
            "model.depth",
            f"must be 6n + 2 (8, 14, 20, 26, 32, ...), not {depth}. "
            'For ResNet-18 or ResNet-50, set model.name = "torchvision" and model.arch.',
        )
    widths = [width] + [width * factor for factor in (1, 2, 4) for _ in range(blocks)]
    return ConvNet(
        _he_conv(channels, width, conv_bias),
        NormReLU(width),
        nn.Identity(),  # stored weights are named by their place in this list
        *(ResidualBlock(inputs, outputs, conv_bias) for inputs, outputs in pairwise(widths)),
        GlobalAverage(),
    )


def slim_resnet18(input_shape: tuple[int, ...], width: Count = 20) -> nn.Module:
    """The narrow ResNet-18 of online continual learning. A width of 64 gives the usual one for CIFAR."""
    channels, _, _ = image_shape(input_shape, "slim-resnet18", smallest=9)
    widths = [width * factor for factor in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = (ProjectingBlock(inputs, outputs) for inputs, outputs in pairwise(widths))
    return ConvNet(_conv(channels, width), NormReLU(width), *blocks, GlobalAverage())


def image_shape(input_shape: tuple[int, ...], model: str, smallest: int = 1) -> tuple[int, int, int]:
    """(channels, height, width), or a refusal if `model` cannot take such inputs."""
    if len(input_shape) != 3:
        raise OptionError(
            "model.name",
            f'{model} needs images, but each example has shape {tuple(input_shape)}. Use "mlp", '
            "or give the data as (N, channels, height, width).",
        )
    channels, height, width = input_shape
    if min(height, width) < smallest:
        raise OptionError(
            "model.name",
            f"{model} needs images of at least {smallest}×{smallest}, but these are {height}×{width}. "
            "Enlarge them with data.size, or choose another model.",
        )
    return channels, height, width


def _every_other_pixel(x: Tensor) -> Tensor:
    """x[:, :, ::2, ::2], but with a gradient that stays channels-last."""
    return F.avg_pool2d(x, 1, stride=2)


def _conv(inputs: int, outputs: int, stride: int = 1, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


def _he_conv(inputs: int, outputs: int, bias: bool, stride: int = 1) -> nn.Conv2d:
    conv = _conv(inputs, outputs, stride, bias)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return conv
