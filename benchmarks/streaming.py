"""Trains on a generated image tree of ImageNet-R's size, and prints the peak private memory. Linux only.

It needs 5 GB of disk for the decoded images, in a temporary folder.
"""

import argparse
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from measuring import make_spec, memory_megabytes, run_alone
from PIL import Image


def write_tree(root: Path, per_class: int) -> None:
    rng = np.random.default_rng(0)
    for label in range(200):
        folder = root / f"n{label:08d}"
        folder.mkdir(parents=True)
        Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize((256, 256)).save(folder / "0.jpg")
        for number in range(1, per_class):
            (folder / f"{number}.jpg").hardlink_to(folder / "0.jpg")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-class", type=int, default=150)
    per_class = parser.parse_args().per_class
    samples = [memory_megabytes("RssAnon")]

    def watch() -> None:
        while True:
            samples.append(memory_megabytes("RssAnon"))
            time.sleep(0.02)

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CLTUNE_CACHE"] = folder
        write_tree(root := Path(folder) / "imagenet-r", per_class)
        settings = {"data.name": "imagenet-r", "data.root": root, "data.tasks": 2, "data.augment": True}
        settings |= {"data.normalize": True, "model.hidden": [4], "method.name": "er"}
        record = run_alone(make_spec(settings | {"train.lr": 1e-4, "train.batch_size": 64}))
    print(
        f"{200 * per_class:,} images of 224×224, {record.scores()['steps']:.0f} updates, {record.status}: "
        f"peak private memory {max(samples):.0f} MB, of which {samples[0]:.0f} MB is the imports."
    )


if __name__ == "__main__":
    main()
