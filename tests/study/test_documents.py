"""The examples in the manual run, and its tables keep up with the code."""

import re
import shlex
from pathlib import Path

import pytest

import cltune
from cltune.options import options_of
from cltune.spec import Split, Train
from cltune.study.__main__ import main
from cltune.study.space import Search

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_first_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("first-study", "python")[0], {})
    Path("mine.toml").write_text(blocks("first-study", "toml")[0], encoding="utf-8")
    for line in "".join(blocks("first-study", "sh")).splitlines():
        arguments = shlex.split(line.partition(">")[0])[1:]
        assert main(arguments + ["--workers", "1", "--no-report"] * (arguments[0] == "run")) == 0
    printed = capsys.readouterr().out
    assert "36 runs needed" in printed and "24 runs trained, 36 already stored" in printed


def test_the_study_file_examples(arms_of):
    study, space = blocks("study-file", "toml")
    assert [len(arm.grid) * len(arm.outline.repeats) for arm in arms_of(base=study).values()] == [18, 18]
    assert len(arms_of(space)["default"].grid) == 3 * 2 * 3 * 5


def test_the_plug_in_examples(tmp_path, study_file, monkeypatch):
    monkeypatch.setattr("cltune.study.execute.cores", lambda: 1)
    (tmp_path / "mine.py").write_text("\n".join(blocks("plugins", "python")), encoding="utf-8")
    names = {"model": "narrow", "method": "SmallLogits", "weighting": "SumToOne"}
    overrides = {kind: {"name": f"mine.py:{name}"} for kind, name in names.items()}
    runs = cltune.run_study(study_file(), storage=tmp_path, workers=1, overrides=overrides)
    assert list(runs["status"]) == ["complete"]
    columns = {column.removeprefix("val_") for column in runs}
    assert {column for column in columns if f"`{column}`" not in page("commands")} == set()


@pytest.mark.parametrize("table", [Split, Train, Search])
def test_every_key_is_documented(table):
    assert [key for key in options_of(table) if f"| `{key}` |" not in page("study-file")] == []


@pytest.mark.parametrize("command", ["run", "plan", "status", "report", "export", "dashboard"])
def test_every_flag_is_documented(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out)) - {"--help"}
    assert flags and {flag for flag in flags if f"`{flag}" not in page("commands")} == set()
