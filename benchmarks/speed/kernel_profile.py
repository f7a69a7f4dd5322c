"""Where a replayed ER update spends its time, kernel by kernel."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from measuring import Setup, make_spec, run_alone
from run_cases import slim_spec, without_evaluation

from cltune.engine.fast import tape
from cltune.kernels.program import Program
from cltune.spec import RunSpec


def profile(spec: RunSpec) -> None:
    """Of the second task."""
    seconds: dict[str, float] = defaultdict(float)
    calls: Counter[str] = Counter()
    replays: list[None] = []
    untimed = tape._replay

    def timed(call: Callable[[], object], kernel: Any) -> Callable[[], None]:
        in_c = isinstance(kernel, Program)
        name = "programs in C" if in_c else str(kernel.func).removeprefix("aten.").partition(".")[0]

        def run() -> None:
            start = time.process_time()
            call()
            seconds[name] += time.process_time() - start
            calls[name] += 1

        return run

    def replay(steps: list[tuple[Callable[[], object], object]]) -> Callable[[], None]:
        seconds.clear()
        calls.clear()
        count = (partial(replays.append, None), None)
        replays.clear()
        return untimed([count, *((timed(call, kernel), kernel) for call, kernel in steps)])

    with patch.object(tape, "_replay", replay), without_evaluation():
        run_alone(spec.stopped_after(2))
    updates, total = len(replays), sum(seconds.values())
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True):
        print(f"{name:28} {calls[name] / updates:3.0f} calls {seconds[name] / total:6.1%}")
    print(f"{calls.total() / updates:.0f} kernels, {1e6 * total / updates:.0f} µs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Fashion-MNIST's, or with --slim CIFAR-10's")
    parser.add_argument("--slim", action="store_true", help="the slim ResNet-18, not the example study's MLP")
    arguments = parser.parse_args()
    setup = Setup(arguments.folder, arguments.folder, avalanche=None, quick=False)
    profile(slim_spec(setup, 30) if arguments.slim else make_spec(setup.example | {"train.ema": 0.99}))


if __name__ == "__main__":
    main()
