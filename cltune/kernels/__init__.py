"""Layers of the CIFAR ResNet with faster CPU kernels, and torch's wherever those do not apply."""
