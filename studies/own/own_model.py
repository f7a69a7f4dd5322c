"""A backbone with batch norm and dropout. It returns features, and cltune adds the head."""

from math import prod

from torch import Tensor, nn


class SmallConvNet(nn.Module):
    def __init__(self, input_shape: tuple[int, ...], channels: int = 8, dropout: float = 0.1) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(input_shape[0], channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(channels * prod(input_shape[1:]), 32),
            nn.ReLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)
