"""Runs PyCIL's main.py, and writes its accuracies to the first argument.

PyCIL takes only --config, so the further arguments are a file of its settings and KEY=VALUE changes to it.
The change head=CNN or head=NME picks the linear head's or the nearest mean's scores.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

result, base, *changes = sys.argv[1:]
settings = json.loads(Path(base).read_text())
for key, _, value in (change.partition("=") for change in changes):
    try:
        settings[key] = json.loads(value)
    except ValueError:
        settings[key] = value
if (settings["init_cls"], settings["increment"]) != (10, 10):
    sys.exit("PyCIL reports accuracy by ten classes, so only init_cls = increment = 10 gives it by task.")
head = settings.pop("head", "NME" if settings["model_name"].lower() == "icarl" else "CNN")
device = os.environ.get("CLTUNE_DEVICE", "cpu")
settings["device"] = [-1 if device == "cpu" else int(device.partition(":")[2] or 0)]
config = Path(result).with_name("config.json")
config.write_text(json.dumps(settings))
rows = []
with subprocess.Popen(
    [sys.executable, "main.py", "--config", config], stdout=subprocess.PIPE, text=True
) as run:
    for line in run.stdout or ():
        print(line, end="")
        if f"=> {head}: {{" in line:  # one for each task, with an entry such as '00-09' for each task so far
            rows.append(
                [float(value) for value in re.findall(r"'\d+-\d+': (?:np\.float\d+\()?([^,)}]+)", line)]
            )
if run.returncode or not rows:
    sys.exit(run.returncode or f"PyCIL printed no {head} scores.")
Path(result).write_text(json.dumps({"test": rows}))
