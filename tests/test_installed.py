"""The package as a user installs it, away from the checkout."""

import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


class Unfolded(HTMLParser):
    """What a page shows before the reader opens anything."""

    def __init__(self):
        super().__init__()
        self.words, self.figures, self.hidden = [], 0, 0

    def handle_starttag(self, tag, attrs):
        self.hidden += {"details": 1, "summary": -1}.get(tag, 0)
        self.figures += tag == "figure" and not self.hidden

    def handle_endtag(self, tag):
        self.hidden -= {"details": 1, "summary": -1}.get(tag, 0)

    def handle_data(self, data):
        self.words += [] if self.hidden else re.findall(r"\S*\w\S*", data)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_built_in_study_runs_from_an_installed_copy(source, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
        subprocess.run([*PIP, "wheel", "--no-deps", "-w", tmp_path, tmp_path / "clone"], check=True)
        (requirement,) = tmp_path.glob("cltune-*.whl")
    site, work = tmp_path / "site", tmp_path / "work"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, requirement], check=True)
    assert {path.name for path in site.iterdir() if "dist-info" not in path.name} == {"bin", "cltune"}
    work.mkdir()

    def output(*command):
        return subprocess.check_output(
            command, cwd=work, env=os.environ | {"PYTHONPATH": str(site)}, text=True
        )

    assert output(sys.executable, "-c", "import cltune; print(cltune.__file__)").startswith(str(site))
    assert not [path for path in (site / "cltune").rglob("*") if path.suffix in (".c", ".h", ".so")]
    if source == "git":  # pip builds the same wheel, which need not train twice
        assert "my-study" in output(site / "bin" / "cltune", "init") + (work / "study.toml").read_text(
            "utf-8"
        )
        return
    small = ["--set", "seeds=[0]", "--set", "orders=[0]", "--set", "data.per_class=16", "--workers", "1"]
    printed = output(
        site / "bin" / "cltune", "run", *small, "--set", "verdict.runs=2", "--set", "robustness.draws=4"
    )
    assert "against the next" in printed and "has the best final average accuracy" in printed
    assert "optuna-dashboard sqlite:///storage/cltune.db" in printed
    (report,) = work.glob("storage/reports/*/index.html")
    page = Unfolded()
    page.feed(report.read_text(encoding="utf-8").partition("<main>")[2].partition("</main>")[0])
    assert len(printed.splitlines()) <= 40 and "h-embedding" in page.words
    assert 0 < page.figures <= 8 and len(page.words) <= 900
