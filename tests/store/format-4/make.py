"""Wrote cltune.db and the exports. They stand for what users have on disk, so never write them again."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import cltune

STUDY = """
name = "s"
seeds = [0, 1]
trainer.name = "script.py:train"
search.space."trainer.alpha" = [1, 2, 4]
verdict.draws = 6
robustness.draws = 4
arms = { a = { trainer.lead = 9 }, b = { trainer.lead = 0 } }
"""
SCRIPT = """
import random

def train(seed, order, alpha, lead):
    score = 60 + lead - (alpha == 4) * 20 + random.Random(f"{seed} {order} {alpha} {lead}").gauss(0, 2)
    return {"val_faa": score + 1, "faa": score, "parameters": 100 + 50 * lead}
"""

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {"study.toml": STUDY, "script.py": SCRIPT}.items():
            (folder / file).write_text(text)
        cltune.run_study(folder / "study.toml", storage=folder, workers=1)
        study = cltune.load_study("s", storage=folder)
        for table in ("runs", "verdicts", "robustness"):
            getattr(study, table).to_csv(here / f"{table}.csv", index=False)
        with closing(sqlite3.connect(folder / "cltune.db", isolation_level=None)) as database:
            database.execute("VACUUM")
        shutil.copy(folder / "cltune.db", here)
