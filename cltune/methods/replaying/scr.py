"""Supervised contrastive replay (Mai et al. 2021)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltune.methods import (
    Batch,
    Learner,
    Method,
    Net,
    Network,
    Phase,
    Replay,
    State,
    Task,
    Terms,
    class_means,
    nearest_mean,
)
from cltune.options import Count, Positive

_NEVER = -1e30  # a logit. It is finite, so that a share of 0 removes it
_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))


@dataclass(frozen=True)
class SCR(Method):
    """Supervised contrastive replay: pulls examples of a class together, and predicts the nearest mean."""

    buffer: Count = 2000
    replay_size: Count = 100
    temperature: Positive = 0.07
    projection: Count = 128

    needs_images = True
    no_ema = "its class means belong to the trained weights."
    no_eval_every = "it has no class means until the task ends."

    def extend_network(self, network: Network) -> None:
        width = network.head.in_features
        network.projection = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, self.projection)
        )

    def learn(self, run: Learner, task: Task) -> Iterator[Phase]:
        yield Phase(replay=Replay(self.buffer, (("replay", self.replay_size),)), views=1, transform=distorted)
        run.state.kept["means"] = class_means(
            run.net(task.index), run.batches(rows=run.memory_rows()), unit=True
        )

    def loss(self, net: Net, batch: Batch, state: State) -> Terms:
        features = torch.cat([net.logits_and_features(x)[1] for x in (batch.x, *batch.views)])
        z = net.call("projection", features)
        z = z * z.square().sum(1, keepdim=True).clamp(min=1e-24).rsqrt()  # F.normalize has a slow gradient
        itself = torch.eye(len(z), dtype=z.dtype, device=z.device)
        # Few passes over the pairs, and all in floats: they cost as much as the network does.
        log_p = torch.add(_NEVER * itself, z @ z.T, alpha=1 / self.temperature).log_softmax(1)
        alike = (batch.y[:, None] == batch.y).to(z.dtype)
        shares = (alike / (2 * alike.sum(1, keepdim=True) - 1)).repeat(2, 2) * (1 - itself)
        return {"new": -(log_p * shares).sum() / len(z)}

    def predict(self, net: Net, x: Tensor, state: State) -> Tensor:
        return nearest_mean(net.logits_and_features(x)[1], state.kept["means"])


def distorted(x: Tensor, draws: Tensor) -> Tensor:
    """A resized crop, a flip, colour jitter and greyscale. The first three draws are data.augment's."""
    area, ratio, across, down, flip, jitter, *factors, hue, grey = draws[:, 3:14].to(x).unbind(1)
    area, ratio = 0.2 + 0.8 * area, (4 / 3) ** (2 * ratio - 1)
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    zero, mirrored = torch.zeros_like(width), torch.where(flip < 0.5, -width, width)
    crop = (mirrored, zero, (1 - width) * (2 * across - 1), zero, height, (1 - height) * (2 * down - 1))
    grid = F.affine_grid(torch.stack(crop, 1).view(-1, 2, 3), list(x.shape), align_corners=False)
    x = F.grid_sample(x, grid, padding_mode="border", align_corners=False)

    brightness, contrast, saturation = (0.6 + 0.8 * factor.view(-1, 1, 1, 1) for factor in factors)
    changed = (x * brightness).clamp(0, 1)
    changed = _grey(changed).mean((1, 2, 3), keepdim=True).lerp(changed, contrast).clamp(0, 1)
    changed = _grey(changed).lerp(changed, saturation).clamp(0, 1)
    if x.shape[1] == 3:
        changed = _turned(changed, 2 * math.pi * (0.2 * hue - 0.1)).clamp(0, 1)
    x = torch.where(jitter.view(-1, 1, 1, 1) < 0.8, changed, x)
    return torch.where(grey.view(-1, 1, 1, 1) < 0.2, _grey(x), x)


def _grey(x: Tensor) -> Tensor:
    return (x * x.new_tensor(_TO_YIQ[0]).view(3, 1, 1)).sum(1, keepdim=True) if x.shape[1] == 3 else x


def _turned(x: Tensor, angles: Tensor) -> Tensor:
    """Shifts the hue, as a rotation about the grey axis."""
    one, zero, cos, sin = torch.ones_like(angles), torch.zeros_like(angles), angles.cos(), angles.sin()
    turn = torch.stack((one, zero, zero, zero, cos, -sin, zero, sin, cos), 1).view(-1, 3, 3)
    to_yiq = x.new_tensor(_TO_YIQ)
    return (to_yiq.inverse() @ turn @ to_yiq @ x.flatten(2)).view(x.shape)
