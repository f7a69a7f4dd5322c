"""The examples in the manual run, and its tables keep up with the code."""

import ast
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from building import everything, make_spec, trained
from encoders import vit

import cltune
from cltune.cli.main import _COMMANDS, _parser
from cltune.config.space import Search
from cltune.options import options_of
from cltune.results.plans import RobustnessPlan, VerdictPlan
from cltune.spec import Split, Train
from cltune.study.__main__ import main

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
MANUAL = [ROOT / "README.md", ROOT / "storage" / "README.md", *sorted(DOCS.glob("*.md"))]
every_page = pytest.mark.parametrize("file", MANUAL, ids=lambda path: str(path.relative_to(ROOT)))


def page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def type_in(lines):
    for line in lines:
        program, *arguments = shlex.split(line.partition(">")[0], comments=True)
        if program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            assert program == "cltune"
            assert main(arguments + ["--workers", "1", "--no-report"] * (arguments[0] == "run")) == 0


@pytest.mark.slow
def test_the_readme_and_what_the_manual_does_with_its_study(tmp_path, monkeypatch, capsys):
    """The dashboard and the figure files need a browser, and are in tests/analysis/test_browser.py."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cltune.workers.execute.cores", lambda: 1)
    monkeypatch.setattr("cltune.study.coordinator.cores", lambda: 1)
    lines = [line for block in blocks("../README", "sh") for line in block.splitlines()]
    lines += blocks("report", "sh")[0].replace("NAME", "my-study").splitlines()
    init, *rest = (line for line in lines if line.startswith("cltune") and not re.search("pdf|dashb", line))
    type_in([init])
    starter = Path("study.toml").read_text(encoding="utf-8")
    short = (
        starter.replace("runs = 200", "runs = 2")
        .replace("epochs = 5", "epochs = 1")
        .replace("draws = 24", "draws = 4")
    )
    Path("study.toml").write_text(short, encoding="utf-8")
    type_in(rest)
    assert "Which wins?" in Path("report/index.html").read_text(encoding="utf-8")
    assert "arm,trial,stage" in capsys.readouterr().out

    type_in(blocks("../storage/README", "sh")[0].splitlines())
    assert "my-study (revision 1): finished" in capsys.readouterr().out

    exec(blocks("commands", "python")[0], {})
    assert "val_faa" in capsys.readouterr().out

    cltune.run_study("study.toml", overrides={"keep_models": True, "seeds": [0], "orders": [0]})
    scope = {"images": torch.zeros(3, 1, 8, 8)}
    exec(blocks("../storage/README", "python")[0], scope)
    assert len(scope["names"]) == 3 and set(scope["names"]) <= set("0123456789")


def test_the_tuning_and_model_examples(arms_of):
    assert arms_of(blocks("tuning", "toml")[0])["default"].search.objective == ("faa", "wca")
    base = '[data]\nname = "digits"\n[method]\nname = "er"'
    (arm,) = arms_of(blocks("models", "toml")[0], base=base).values()
    assert dict(arm.default.model.options)["depth"] == 20


def test_the_hub_model_example(arms_of):
    table = blocks("pretrained", "toml")[0].replace("facebook/dinov2-small", vit())
    (arm,) = arms_of(table, base='[data]\nname = "digits"\n[method]\nname = "er"').values()
    assert arm.default.model.has_lora


def public_names():
    rows = re.findall(r"^\| `(cltune[.\w]*)` \|([^|]*)", page("commands"), re.MULTILINE)
    return {module: set(re.findall(r"`(\w+)`", names)) for module, names in rows}


def test_the_public_interface_is_the_documented_one():
    exporting = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in (ROOT / "cltune").rglob("*.py")
        if "__all__ =" in path.read_text(encoding="utf-8")
    }
    modules = {name: importlib.import_module(name) for name in exporting}
    found = {name: {n for n in module.__all__ if hasattr(module, n)} for name, module in modules.items()}
    assert found == public_names()


def test_the_examples_import_only_public_names():
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "studies").rglob("*.py")]
    sources += [block for path in DOCS.glob("*.md") for block in blocks(path.stem, "python")]
    imported = {
        (node.module, alias.name)
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("cltune")
        for alias in node.names
    }
    assert imported and imported <= {(m, name) for m, names in public_names().items() for name in names}


@every_page
def test_links_and_named_files_exist(file):
    text = file.read_text(encoding="utf-8")
    linked = [file.parent / target for target in re.findall(r'(?:\]\(|src=")([^)#":]+)[)#"]', text)]
    named = [ROOT / path for path in re.findall(r"\b(?:studies|benchmarks|tests|cltune)/[\w/-]+\.\w+", text)]
    assert [path for path in (*linked, *named) if not path.exists() and "NAME" not in path.name] == []
    for target, anchor in re.findall(r"\]\(([^)#:]*)#([^)]+)\)", text):
        headings = re.findall(
            r"^#+ (.*)", (file.parent / (target or file.name)).read_text("utf-8"), re.MULTILINE
        )
        assert anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_is_short_and_the_readme_leads_to_every_page():
    assert sum(len(file.read_text("utf-8").split()) for file in MANUAL) <= 20_000
    assert [file for file in MANUAL[1:] if f"]({file.relative_to(ROOT)}" not in page("../README")] == []


def test_every_command_line_in_the_manual_is_accepted():
    text = "\n".join(file.read_text("utf-8") for file in MANUAL)
    lines = [
        line
        for block in re.findall(r"```sh(.*?)```", text, re.DOTALL)
        for line in re.findall(r"\ncltune ([^>&\n]*)", block)
    ]
    lines += re.findall(r"`cltune (\w+ [^`]+)`", text)
    assert len(lines) > 30
    for line in lines:
        _parser().parse_args(shlex.split(line, comments=True))
    assert [name for name in _COMMANDS if not re.search(f"`{name}[ `]", page("commands"))] == []


def test_the_flags_of_the_benchmarks_in_the_manual_exist():
    text = "\n".join(file.read_text("utf-8") for file in MANUAL)
    calls = re.findall(r"python (benchmarks/[\w/]+\.py)([^`\n]*)", text)
    flags = [(script, flag) for script, rest in calls for flag in re.findall(r"--[a-z-]+", rest)]
    assert (
        flags and [pair for pair in flags if f'"{pair[1]}"' not in (ROOT / pair[0]).read_text("utf-8")] == []
    )


@pytest.mark.slow
def test_the_first_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks("first-study", "python")[0], {})
    Path("mine.toml").write_text(blocks("first-study", "toml")[0], encoding="utf-8")
    type_in("".join(blocks("first-study", "sh")).splitlines())
    printed = capsys.readouterr().out
    assert "36 runs needed" in printed and "12 runs trained, 36 already stored" in printed
    stages = cltune.load_runs("mine")["stage"].value_counts()
    assert stages["verdict"] == 96 and f"{96 + stages['rival']} runs trained, 48 already stored" in printed
    assert cltune.load_verdicts("mine")["runs"].tolist() == [48]


def test_your_own_trainer_and_your_own_results(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(blocks("own-trainer", "python")[0], encoding="utf-8")
    Path("mine.toml").write_text(blocks("own-trainer", "toml")[0], encoding="utf-8")
    type_in(blocks("own-trainer", "sh")[0].splitlines())
    assert cltune.load_study("mine").verdicts["verdict"].tolist() == ["worse"]

    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    Path("runs.csv").write_text(blocks("import", "text")[0], encoding="utf-8")
    type_in(blocks("import", "sh")[0].splitlines())
    exec(blocks("import", "python")[0], {})
    printed = capsys.readouterr().out
    assert "ours wins on final average accuracy" in printed and "ours is better than er" in printed


def conclusion_of_a_recipe(place, folder, **overrides):
    (file := folder / "recipe.toml").write_text(blocks("recipes", "toml")[place], encoding="utf-8")
    runs = cltune.run_study(file, storage=folder, workers=1, overrides=overrides)
    judged = runs[runs["stage"].isin(["verdict", "confirm"])]
    assert judged.groupby("arm")["faa"].mean().min() > 85
    if runs["arm"].nunique() == 1:
        return judged["faa"].mean()
    return cltune.load_verdicts("recipe", storage=folder).iloc[0]


@pytest.mark.slow
@pytest.mark.parametrize("place", range(len(blocks("recipes", "toml"))))
def test_a_recipe_concludes_what_networks_trained_for_longer_do(place, tmp_path):
    given = conclusion_of_a_recipe(place, tmp_path)
    longer = conclusion_of_a_recipe(place, tmp_path, **{"train.epochs": 30})
    if isinstance(given, float):
        assert given == pytest.approx(longer, abs=5)
    else:
        # With longer training a lead may shrink to within the margin, but it must not turn.
        shrunk = longer["verdict"] == "equivalent" and given["difference"] * longer["difference"] > 0
        assert shrunk or given["verdict"] in (longer["verdict"], "undecided")
        assert given["low"] <= longer["high"] and longer["low"] <= given["high"]


@pytest.mark.slow
def test_a_slow_average_does_not_turn_the_first_recipe(tmp_path):
    assert conclusion_of_a_recipe(0, tmp_path, **{"arms.averaged.train.ema": 0.99})["difference"] > -3


def test_the_study_file_examples(arms_of):
    (space,) = blocks("study-file", "toml")
    assert len(arms_of(space)["default"].grid) == 3 * 2 * 3 * 5


def test_the_plug_in_examples(tmp_path, study_file, monkeypatch):
    monkeypatch.setattr("cltune.workers.execute.cores", lambda: 1)
    (tmp_path / "mine.py").write_text("\n".join(blocks("plugins", "python")), encoding="utf-8")
    names = {"model": "narrow", "method": "SmallLogits", "weighting": "SumToOne"}
    overrides = {kind: {"name": f"mine.py:{name}"} for kind, name in names.items()}
    runs = cltune.run_study(study_file(), storage=tmp_path, workers=1, overrides=overrides)
    assert list(runs["status"]) == ["complete"]
    columns = {column.removeprefix("val_") for column in runs}
    assert {column for column in columns if f"`{column}`" not in page("commands")} == set()


def test_the_hook_examples_learn_stacked_and_without_a_notice(tmp_path, caplog):
    source = "\n".join(blocks("hooks", "python"))
    (tmp_path / "hooked.py").write_text(source, encoding="utf-8")
    for name, kind in re.findall(r"class (\w+)\((\w+)\)", source):
        settings = {f"{kind.lower()}.name": f"{tmp_path / 'hooked.py'}:{name}"}
        specs = [make_spec(settings, seed) for seed in (0, 1)]
        torch.testing.assert_close(everything(trained(*specs, stack=2)[1]), everything(trained(specs[1])[0]))
    assert [record.message for record in caplog.records if record.name == "cltune"] == []


@pytest.mark.parametrize("table", [Split, Train, Search, VerdictPlan, RobustnessPlan])
def test_every_key_is_documented(table):
    assert [key for key in options_of(table) if f"| `{key}` |" not in page("study-file")] == []


def documented_flags(command):
    rows = re.findall(r"^\| (`--[^|]*)\|([^|]*)\|", page("commands"), re.MULTILINE)
    cells = [flags for flags, users in rows if (f"`{command}`" in users) != ("all but" in users)]
    cells += re.findall(r"^\| (`--[^|]*)\|", page("import"), re.MULTILINE) * (command == "import")
    return set(re.findall(r"`(--[a-z-]+)", "".join(cells)))


@pytest.mark.parametrize("command", _COMMANDS)
def test_a_command_has_the_flags_that_the_manual_gives_it(command):
    assert documented_flags(command) == {flag for flag in _COMMANDS[command][1] if flag.startswith("--")}
