"""Wrote cltune.db and the exports. They stand for what users have on disk, so never write them again."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import cltune
from cltune.study.__main__ import main

STUDY = """
name = "outside"
seeds = [0, 1]
trainer.name = "script.py:train"
search.space."trainer.alpha" = [1, 2]
arms = { matrices = { trainer.whole = true }, scores = { trainer.whole = false } }
"""
SCRIPT = """
def train(seed, order, alpha, whole):
    matrices = {"test": [[90], [50 + seed, 60 + alpha]], "val": [[90], [50, 70]]}
    return matrices if whole else {"faa": 40 + alpha}
"""
TABLE = "arm,seed,faa\n" + "".join(f"a,{n},{70 + n}\nb,{n},{60 + 1.1 * n}\n" for n in range(4))

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {"study.toml": STUDY, "script.py": SCRIPT, "imported.csv": TABLE}.items():
            (folder / file).write_text(text)
        cltune.run_study(folder / "study.toml", storage=folder, workers=1)
        main(["import", str(folder / "imported.csv"), "--storage", name])
        for study in ("outside", "imported"):
            cltune.load_runs(study, storage=folder).to_csv(here / f"{study}.csv", index=False)
        with closing(sqlite3.connect(folder / "cltune.db", isolation_level=None)) as database:
            database.execute("VACUUM")
        shutil.copy(folder / "cltune.db", here)
