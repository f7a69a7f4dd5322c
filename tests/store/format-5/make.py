"""Wrote cltune.db and the export. They stand for what users have on disk, so never write them again."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import cltune

FILES = {
    "study.toml": 'name = "s"\ndata.name = "digits"\nmethod.name = "joint"\nmodel.name = "mine.py:make"\n',
    "mine.py": "from pathlib import Path\nfrom torch import nn\n\ndef make():\n"
    '    width = int(Path(__file__).with_name("width.txt").read_text())\n'
    "    return nn.Sequential(nn.Flatten(), nn.Linear(64, width))\n",
    "width.txt": "8",
}

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in FILES.items():
            (folder / file).write_text(text)
        cltune.run_study(folder / "study.toml", storage=folder, workers=1).to_csv(
            here / "runs.csv", index=False
        )
        with closing(sqlite3.connect(folder / "cltune.db", isolation_level=None)) as database:
            database.execute("VACUUM")
        shutil.copy(folder / "cltune.db", here)
