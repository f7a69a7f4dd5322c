"""Makes text.toml's table from Debian's package `fortunes`.

python fortunes.py /usr/share/games/fortunes fortunes.csv
"""

import csv
import random
import re
import sys
from pathlib import Path

TOPICS = ("art", "computers", "drugs", "education", "food", "law", "love", "politics", "science")
SPLITS = {"train": 40, "val": 20, "test": 20}  # sayings of each topic


def sayings(file: Path) -> list[str]:
    """Without the line that names the author, which would give the topic away."""
    entries = file.read_text(encoding="utf-8").split("\n%\n")
    texts = (" ".join(re.split(r"\n\s+-- ", entry)[0].split()) for entry in entries)
    return sorted({text for text in texts if text.isprintable() and len(text.split()) >= 4})


def main(folder: Path, table: Path) -> None:
    marks = [split for split, count in SPLITS.items() for _ in range(count)]
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label", "split"])
        for topic in TOPICS:
            chosen = random.Random(0).sample(sayings(folder / topic), len(marks))
            writer.writerows((text, topic, split) for text, split in zip(chosen, marks, strict=True))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
