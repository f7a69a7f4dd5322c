"""Sets the forecast of `plan --time` against the clock, on five studies with a known number of runs."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMON = 'seeds = [0, 1]\norders = [0, 1]\nsearch.space = {}\ndata.name = "fashion-mnist"\n'
DIGITS = [
    "data.name=digits",
    "model.hidden=[32]",
    "train.epochs=20",
    "seeds=[0,1,2,3,4,5,6,7]",
    "orders=[0,1,2,3,4,5,6,7]",
]
STUDIES = {
    "Stacked small MLPs, replay": [*DIGITS, "method.name=er", "search.space.lambda.replay=[0.25,0.5,1,2,4]"],
    "Stacked hypernets": [
        *DIGITS,
        "method.name=hnet",
        "method.chunk=250",
        "train.optimizer=adam",
        "train.lr=0.01",
    ],
    "Larger MLPs one at a time, DER++ with an EMA": ["method.name=derpp", "train.ema=0.99", "train.epochs=4"],
    "MLPs with Adam, EWC": ["method.name=ewc", "train.optimizer=adam", "train.lr=0.001", "train.epochs=3"],
    "ResNet-8, replay": ["method.name=er", "model={name='resnet',depth=8,width=8}", "data.per_class=1000"],
}
UNITS = {"seconds": 1, "minutes": 60, "hours": 3600}


def command(folder: str, *arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    said = subprocess.run(
        [sys.executable, "-m", "cltune.study", *arguments],
        cwd=folder,
        check=True,
        capture_output=True,
        text=True,
    )
    return time.perf_counter() - start, " ".join(said.stdout.split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fashion", type=Path, help="Fashion-MNIST's folder")
    parser.add_argument("--workers", default="1")
    arguments = parser.parse_args()
    print("| Study | `plan --time` took | Forecast | Clock | Error |\n|---|--:|--:|--:|--:|")
    for name, settings in STUDIES.items():
        root = [] if "data.name=digits" in settings else [f"data.root={arguments.fashion.resolve()}"]
        flags = ["s.toml", "--workers", arguments.workers, *(f"--set={one}" for one in (*root, *settings))]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "s.toml").write_text(COMMON)
            planning, said = command(folder, "plan", "--time", *flags)
            clock, _ = command(folder, "run", "--no-report", *flags)
        ((size, unit),) = re.findall(r"Forecast for .*?: ([\d.]+) (\w+),", said)
        seconds = float(size) * UNITS[unit]
        print(
            f"| {name} | {planning:.0f} s | {seconds:.0f} s | {clock:.0f} s | {seconds / clock - 1:+.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
