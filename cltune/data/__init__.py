"""Data sets, and their division into tasks."""

from cltune.data.benchmark import Benchmark

__all__ = ["Benchmark"]
