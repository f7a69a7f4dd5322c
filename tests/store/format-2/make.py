"""Wrote cltune.db and export.csv. They stand for what users have on disk, so never write them again.

For a new format, copy this file into a new folder and run it there.
"""

import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import cltune

STUDY = """
name = "format"
seeds = [0, 1]
orders = [1]
data = { name = "digits", tasks = 3 }
model = { name = "mlp", hidden = [8] }
train = { lr = 0.1, eval_every = 10 }
method = { name = "er", buffer = 40 }
verdict = { runs = 2 }

[arms.grid]
fwt = true
search.space."lambda.replay" = [1, 1e30]

[arms.lunch]
weighting.name = "uncertainty"
train.ema = 0.9
confirm = { seeds = [7], orders = [7] }

[arms.broken]
seeds = [0]
method.name = "broken.py:Broken"
"""
BROKEN = """
from cltune.methods.replay import ER


class Broken(ER):
    def learn(self, run, task):
        raise ValueError("broken on purpose")
        yield
"""

if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "study.toml").write_text(STUDY)
        (folder / "broken.py").write_text(BROKEN)
        runs = cltune.run_study(folder / "study.toml", storage=folder, device="cpu", workers=1)
        with closing(sqlite3.connect(folder / "cltune.db", isolation_level=None)) as database:
            database.create_function("pathless", 1, lambda text: re.sub(r'File "[^"]*/', 'File "', text))
            database.execute("UPDATE cltune_runs SET error = pathless(error) WHERE error IS NOT NULL")
            database.execute("VACUUM")
        shutil.copy(folder / "cltune.db", here)
    runs.to_csv(here / "export.csv", index=False)
