"""Data sets, and their division into tasks."""

from cltune.data.benchmark import Benchmark
from cltune.data.sources.standard import cifar100

__all__ = ["Benchmark", "cifar100"]
