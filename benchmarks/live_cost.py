"""What it costs to keep the dashboard live in the built-in study, and how soon things can be seen.

    python benchmarks/live_cost.py

The study is a fresh process that times its own writes. The report is opened in a fresh Chromium.
The two waits are short and noisy, so each is taken several times.
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from statistics import median

from playwright.sync_api import sync_playwright

ARMS = 6
TRIES = 5
PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
STUDY = """
import sys, time
from cltune.study.__main__ import main
from cltune.study.view.mirror import Mirror
from cltune.study.progress import Standing

spent = []

def timed(function):
    def wrapper(*arguments):
        start = time.perf_counter()
        function(*arguments)
        spent.append(time.perf_counter() - start)
    return wrapper

for owner, name in (Mirror, "add"), (Mirror, "show_progress"), (Standing, "add"), (Standing, "show"):
    setattr(owner, name, timed(getattr(owner, name)))
status = main()
print(sum(spent))
sys.exit(status)
"""


def arms_shown(database: Path) -> int:
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{database}?mode=ro", uri=True)) as db:
        return int(db.execute("SELECT count(*) FROM studies").fetchone()[0])
    return 0


def seconds_to_open(report: Path) -> tuple[float, float]:
    """Until the first screen is painted, and from scrolling to the first figure until that is."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(offline=True)
        start = time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-ready]")
        page.evaluate(PAINTED)
        opened = time.perf_counter()
        page.evaluate(
            "[...document.querySelectorAll('.plot')].find(p => p.checkVisibility()).scrollIntoView()"
        )
        page.wait_for_selector(".plot[data-drawn]")
        return opened - start, time.perf_counter() - opened


def seconds_to_arms() -> float:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", "cltune.study"], cwd=folder, stderr=subprocess.DEVNULL
        ) as study:
            while arms_shown(Path(folder, "storage", "cltune.db")) < ARMS:
                if study.poll() is not None:
                    sys.exit("The study failed.")
                time.sleep(0.05)
            seconds = time.perf_counter() - start
            study.terminate()
    return seconds


def summary(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main() -> None:
    print(f"All arms are in the dashboard after {summary([seconds_to_arms() for _ in range(TRIES)])}.")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        live = float(subprocess.check_output([sys.executable, "-c", STUDY], cwd=folder).split()[-1])
        whole = time.perf_counter() - start
        print(f"Trials and the progress line take {live:.2f} s of {whole:.0f} s: {live / whole:.1%}.")
        report = next(Path(folder).rglob("index.html"))
        opened, figure = zip(*(seconds_to_open(report) for _ in range(TRIES)), strict=True)
    print(f"The report opens in {summary(opened)}.")
    print(f"The first figure that is scrolled to takes {summary(figure)}.")


if __name__ == "__main__":
    main()
