"""Does the work that needs a GPU, the most important first. Repeat it until it says that all is done.

Each call stops in under nine minutes. Finished pieces are skipped, and a study goes on from its checkpoints.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
SECONDS, SECONDS_TO_STOP = 510, 20
TOY = ["seeds=[0]", "orders=[0]", "data.size=8", "data.per_class=8", "data.validation=0.2", "data.tasks=2"]
LUNCH = "studies/lunch-resnet32-tuned.toml"
TOY_LUNCH = [
    "search.space={'lambda.replay'=[1, 4], 'train.lr'=[0.025, 0.1]}",
    "verdict={draws=3, settings='chosen'}",
    "robustness=false",
    "train.precision=float32",
    "model.depth=8",
    "train.epochs=1",
]
# By name: its file, what is changed for a verdict, and what is changed again for a rehearsal.
STUDIES = {
    "lunch-cifar10-tuned": (LUNCH, [], TOY_LUNCH),
    "lunch-cifar100-tuned": (LUNCH, ["data.name=cifar100", "data.tasks=20"], TOY_LUNCH),
    "hypernets-permuted": (
        "studies/h-embedding/table3-permuted-mnist.toml",
        ["verdict={draws=10}", "fwt=false"],
        ["verdict={draws=3}", "model.hidden=[8]", "train.steps=2", "method.chunk=100", "method.h_samples=8"],
    ),
}


def pieces(data: Path, out: Path, quick: bool) -> Iterator[tuple[str, list[str]]]:
    """Each piece's name, and its arguments to Python."""
    small = ["--quick"] if quick else []
    for file in sorted((ROOT / "tests" / "gpu").glob("test_*.py")):
        yield file.stem, ["-m", "pytest", "-q", str(file)]
    yield "profile", ["benchmarks/speed/gpu_profile.py", str(data), *small]
    yield "slim", ["benchmarks/speed/speed.py", "gpu-slim", "--cifar", str(data), *small]
    for name, (study, changes, toy) in STUDIES.items():
        settings = [f"name={name}", f"data.root={data}", *changes, *(TOY + toy if quick else [])]
        flags = ["--storage", str(out / "storage"), *(f"--set={setting}" for setting in settings)]
        yield name, ["-m", "cltune.study", "run", study, *flags]
    if not quick:  # last, as each of its seven runs takes hours; it needs the hub, so it has no rehearsal
        flags = ["--storage", str(out / "storage"), f"--set=data.root={data}", "--set=train.precision=bf16"]
        yield "vit-b16", ["-m", "cltune.study", "run", "studies/pretrained/vit-b16.toml", *flags]


def finished(arguments: list[str], log: Path, seconds: float) -> int | None:
    """Its exit status, or None if it had to be stopped."""
    with log.open("a") as file:
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, stdout=file, stderr=file, start_new_session=True
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_STOP)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with CIFAR-10, CIFAR-100 and MNIST")
    parser.add_argument("out", type=Path, help="the folder for logs and runs, to be kept between calls")
    parser.add_argument("--seconds", type=float, default=SECONDS)
    parser.add_argument("--quick", action="store_true", help="a rehearsal at toy size")
    arguments = parser.parse_args()
    out, deadline = arguments.out.resolve(), time.monotonic() + arguments.seconds
    out.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, command in pieces(arguments.data.resolve(), out, arguments.quick):
        if (done := out / f"{name}.done").exists():
            continue
        if (status := finished(command, out / f"{name}.log", deadline - time.monotonic())) is None:
            print(f"{name}: out of time. Repeat the command to go on.")
            return 1
        print(f"{name}: {'failed' if status else 'done'}, see {name}.log", flush=True)
        if status:
            failed.append(name)
        else:
            done.touch()
    print(f"These failed: {', '.join(failed)}." if failed else "All is done.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
