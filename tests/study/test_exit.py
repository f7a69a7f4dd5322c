"""The command spares its libraries the collection at exit, but not the user's code."""

import subprocess
import sys

LOGGING_MODEL = """
import gc
import torch

class Log:  # a class is part of a cycle, so only the collector closes its file
    file = open("model.log", "a")

Log.file.write(f"{gc.get_freeze_count()}\\n")

def network():
    return torch.nn.Flatten()
"""


def test_a_file_that_a_plugin_leaves_open_is_written_out(study_file, tmp_path):
    (tmp_path / "mine.py").write_text(LOGGING_MODEL)
    path = study_file(base='data.name = "digits"\nmethod.name = "er"\nmodel.name = "mine.py:network"')
    subprocess.run([sys.executable, "-m", "cltune.study", "plan", path], cwd=tmp_path, check=True)
    assert int((tmp_path / "model.log").read_text().split()[0]) > 0
