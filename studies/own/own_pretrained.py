"""A pretrained backbone from the Hugging Face hub. Needs `pip install huggingface_hub safetensors`."""

from functools import cache
from typing import Self

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import resnet18


@cache
def _weights(revision: str) -> dict[str, Tensor]:
    """Downloaded once into the hub's cache. cltune builds the model again for every run."""
    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors", revision=revision))


class HubResNet(nn.Module):
    """ResNet-18 trained on ImageNet (Wightman et al., 2021), frozen but for its last block.

    revision: give a commit, and the stored runs name the very weights that they started from.
    """

    mean: Tensor
    std: Tensor

    normalizes_input = True

    def __init__(self, side: int = 64, revision: str = "main") -> None:
        super().__init__()
        self.side = side
        self.net = resnet18()
        self.net.load_state_dict(_weights(revision))
        self.net.fc = nn.Identity()
        self.net.requires_grad_(False).layer4[-1].requires_grad_(True)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps ImageNet's statistics: a batch from one task is a poor sample."""
        super().train(mode)
        self.net.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, self.side, mode="bilinear")
        return self.net((x - self.mean) / self.std)  # grey images broadcast to three channels
