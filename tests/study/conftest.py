import pytest

from cltune import CltuneError
from cltune.config.definition import load_study
from cltune.study.__main__ import main

TINY = """
[data]
name = "digits"
tasks = 2
per_class = 8

[model]
hidden = [8]

[method]
name = "er"
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Returns its output, or its errors if it is to fail."""
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")

    def run(*arguments, status=0):
        try:
            ended = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            ended = stop.code
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def study_file(tmp_path):
    """Writes a tiny study, with `tables` after it and `top` before it."""

    def write(tables="", top="", base=TINY):
        path = tmp_path / "tiny.toml"
        path.write_text(f"{top}\n{base}\n{tables}\n", encoding="utf-8")
        return path

    return write


@pytest.fixture
def arms_of(study_file):
    def load(tables="", *overrides, **parts):
        return {arm.name: arm for arm in load_study(study_file(tables, **parts), overrides).arms}

    return load


@pytest.fixture
def refusal(study_file):
    """The message that refuses a study, after the file's name with which it must start."""

    def refuse(tables="", *overrides, **parts):
        path = study_file(tables, **parts)
        with pytest.raises(CltuneError) as caught:
            load_study(path, overrides)
        assert str(caught.value).startswith(f"{path}: ")
        return str(caught.value).removeprefix(f"{path}: ")

    return refuse
