"""Where a replayed update of the example study's ER spends its time, kernel by kernel."""

import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from measuring import Setup, make_spec, run_alone

from cltune.engine import tape

PRODUCTS = ("addmm", "mm")


def main(fashion: Path) -> None:
    seconds: dict[str, float] = {}
    calls: Counter[str] = Counter()
    untimed = tape._call

    def timed(kernel: Any) -> Callable[[], None]:
        call, name = untimed(kernel), kernel.func.overloadpacket.__name__

        def run() -> None:
            start = time.perf_counter()
            call()
            seconds[name] = seconds.get(name, 0.0) + time.perf_counter() - start
            calls[name] += 1

        return run

    settings = Setup(fashion, Path(), avalanche=None, quick=False).example | {"train.ema": 0.99}
    with patch.object(tape, "_call", timed):
        run_alone(make_spec(settings))
    updates, total = calls["nll_loss_forward"], sum(seconds.values())
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True):
        print(f"{name:28} {calls[name] / updates:4.1f} calls {1e6 * seconds[name] / updates:5.0f} µs")
    share = sum(seconds[name] for name in PRODUCTS) / total
    print(
        f"{calls.total() / updates:.0f} kernels, {1e6 * total / updates:.0f} µs, {share:.0%} matrix products"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
