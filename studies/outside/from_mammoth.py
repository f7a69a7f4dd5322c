"""Runs Mammoth's main.py with the arguments after the first, and writes its accuracies to the first."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

result, *arguments = sys.argv[1:]
if shifting := {argument.partition("=")[0] for argument in arguments} & {"--eval_epochs", "--validation"}:
    sys.exit(
        f"With {min(shifting)}, Mammoth logs evaluations that are not the test after a task. Leave it out."
    )
# Mammoth takes any GPU that it sees, so it is shown only the worker's.
device, visible = os.environ.get("CLTUNE_DEVICE", "cpu"), os.environ.get("CUDA_VISIBLE_DEVICES")
index = int(device.partition(":")[2] or 0)
own = "" if device == "cpu" else visible.split(",")[index] if visible else str(index)
with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "main.py", *arguments, "--results_path", folder]
    subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": own})
    # A class-incremental run also logs task-incremental scores, in a folder of their own.
    log = min(Path(folder).rglob("logs.pyd"), key=lambda path: "task-il" in path.parts).read_text()
NUMBER = r"': (?:np\.float\d+\()?([^,)}]+)"
if cells := re.findall(rf"'accuracy_(\d+)_task(\d+){NUMBER}", log):
    accuracy = {(int(after), int(on)): float(value) for on, after, value in cells}
    rows = [[accuracy[after, on] for on in range(1, after + 1)] for after in range(1, max(accuracy)[0] + 1)]
    Path(result).write_text(json.dumps({"test": rows}))
else:  # for task- and domain-incremental data it logs only the means
    Path(result).write_text(json.dumps({"faa": float(re.findall(rf"'accmean_task\d+{NUMBER}", log)[-1])}))
