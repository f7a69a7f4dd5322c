"""Runs Mammoth's main.py with the arguments after the first, and writes its accuracies to the first."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

result, *arguments = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "main.py", *arguments, "--results_path", folder], check=True)
    # A class-incremental run also logs task-incremental scores, in a folder of their own.
    log = min(Path(folder).rglob("logs.pyd"), key=lambda path: "task-il" in path.parts).read_text()
cells = re.findall(r"'accuracy_(\d+)_task(\d+)': (?:np\.float\d+\()?([^,)}]+)", log.splitlines()[-1])
accuracy = {(int(after), int(on)): float(value) for on, after, value in cells}
rows = [[accuracy[after, on] for on in range(1, after + 1)] for after in range(1, max(accuracy)[0] + 1)]
Path(result).write_text(json.dumps({"test": rows}))
