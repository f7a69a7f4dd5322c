"""Runs PyCIL's main.py, and writes its accuracies to the first argument.

PyCIL takes only --config, so the further arguments are a file of its settings and KEY=VALUE changes to it.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

result, base, *changes = sys.argv[1:]
settings = json.loads(Path(base).read_text())
settings |= {key: json.loads(value) for key, _, value in (change.partition("=") for change in changes)}
config = Path(result).with_name("config.json")
config.write_text(json.dumps(settings))
rows = []
with subprocess.Popen(
    [sys.executable, "main.py", "--config", config], stdout=subprocess.PIPE, text=True
) as run:
    for line in run.stdout or ():
        print(line, end="")
        if "CNN: {" in line:  # one for each task, with an entry such as '00-09' for each task so far
            rows.append(
                [float(value) for value in re.findall(r"'\d+-\d+': (?:np\.float\d+\()?([^,)}]+)", line)]
            )
if run.returncode:
    sys.exit(run.returncode)
Path(result).write_text(json.dumps({"test": rows}))
