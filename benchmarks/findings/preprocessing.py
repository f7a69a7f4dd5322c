"""Whether the weights or the preprocessing of a frozen ResNet-50 explain SimpleCIL's gap in docs/results.md.

    python benchmarks/findings/preprocessing.py FOLDER    # FOLDER holds CIFAR-100

A pass over all images takes over an hour, so this takes 20 classes with 40 training and 40 test images each.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import cltune
from cltune.data.sources.standard import cifar100

CLASSES, IMAGES = 20, 40
STUDY = """
data = { name = "npz", root = "part.npz", tasks = 2, validation = 0.002, features = "timm/resnet50.a1_in1k" }
method.name = "simplecil"

[arms]
whole = { data.features_size = 224 }
cropped = {}
unnormalized = { data = { features_size = 224, features_normalize = false } }
other-weights = { data = { features_size = 224, features = "timm/resnet50.tv_in1k" } }
"""


def main(root: Path) -> None:
    data, arrays = cifar100(root), dict[str, Any]()
    for split, x, y in (("train", data.x_train, data.y_train), ("test", data.x_test, data.y_test)):
        rows = np.concatenate([np.flatnonzero(y == label)[:IMAGES] for label in range(CLASSES)])
        arrays |= {f"x_{split}": x[rows], f"y_{split}": y[rows]}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "part.npz"), **arrays)
        (study := Path(folder, "preprocessing.toml")).write_text(STUDY)
        print(cltune.run_study(study, storage=folder, workers=1)[["arm", "faa"]].to_string(index=False))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
