"""Another trainer, as a function and as a command, in real worker processes."""

import importlib.util
import json
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from processes import Lab, wait_for

import cltune
from cltune.data.sources.standard import digits
from cltune.data.tasks import make_tasks
from cltune.outside.command import filled
from cltune.outside.returned import checked_results
from cltune.spec import Split
from cltune.study.api import load_results

EXAMPLES = Path(__file__).parents[2] / "studies" / "outside"
SCRIPT = """
import json, math, os, random, subprocess, sys, time
from pathlib import Path
from helper import LEVEL

calls = []

def train(seed, order, alpha=1, fault="", matrices=True, validated=True):
    calls.append(seed)
    print("training with", alpha, "and", len(calls), "call")
    with open("calls", "a") as log:
        log.write(f"{alpha} {seed} {order} {fault}\\n")
    while Path(f"hold {alpha} {seed}").exists():
        time.sleep(0.01)
    if fault in ("hang", "crash", "stray"):
        child = subprocess.Popen(["sleep", "600"], start_new_session=fault != "crash")
        Path(f"child {fault}").write_text(str(child.pid))
        sys.stdout.flush()
    time.sleep(600 * (fault == "hang"))
    if fault == "crash":
        os.kill(os.getpid(), 11)
    if fault == "raise":
        raise ValueError("on purpose")
    if fault == "input":
        input()
    score = LEVEL - 3 * abs(math.log2(alpha) - 1) + random.random() + 10 * (len(calls) - 1)
    score = {"nan": math.nan, "fraction": score / 100}.get(fault, score)
    results = {"test": [[score], [score, score]], "val": [[score], [0.9 * score, score]]}
    results = results if matrices else {"faa": score, "val_faa": score - 1}
    return {name: value for name, value in results.items() if validated or "val" not in name}

if __name__ == "__main__":
    random.seed(int(sys.argv[1]))
    Path(sys.argv[4]).write_text(json.dumps(train(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))))
"""
FUNCTION = 'trainer.name = "script.py:train"\n'
COMMAND = 'trainer.command = ["{python}", "script.py", "{seed}", "{order}", "{alpha}", "{result}"]\n'
SEARCH = 'name = "tiny"\nseeds = [0, 1]\nsearch.space."trainer.alpha" = [1, 2, 4]\n'


@pytest.fixture
def lab(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("LEVEL = 70\n")
    with Lab(tmp_path, study=SEARCH + FUNCTION) as lab:
        lab.calls = lambda: (tmp_path / "calls").read_text().splitlines()
        yield lab


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_function_a_command_and_a_built_in_arm_get_verdicts_and_a_report(lab):
    lab.file.write_text(
        f"""name = "tiny"
        seeds = [0, 1]
        data = {{ name = "npz", root = "digits.npz", tasks = 2, per_class = 10 }}
        verdict.runs = 6
        {FUNCTION}
        search.space."trainer.alpha" = [1, 2, 4]
        [arms.function]
        [arms.command]
        {COMMAND}
        [arms.bare]
        trainer = {{ matrices = false, validated = false }}
        [arms.ours]
        method.name = "finetune"
        """
    )
    printed = " ".join(lab.start(report=True).succeed().split())
    study = cltune.load_study("tiny", storage=lab.storage)
    assert study.summary["chosen"].tolist() == [
        *["trainer.alpha = 2"] * 2,
        "trainer.alpha = 2, chosen on test data",
        "untuned",
    ]
    by_arm = study.runs.query("stage != 'rival'").groupby("arm")["faa"].apply(list)
    assert by_arm["function"] == by_arm["command"] == by_arm["bare"]  # so no run met another's globals
    assert study.verdicts.set_index(["first", "second"])["verdict"]["function", "ours"] == "better"
    assert study.runs.query("arm == 'bare'")[["val_faa", "aaa", "steps"]].isna().all(axis=None)
    assert {"matrix-function", "matrix-ours"} <= study.figures.keys() and "matrix-bare" not in study.figures
    page = study.report(lab.folder / "report").read_text(encoding="utf-8")
    assert "leave out bare. They need a matrix" in page
    with lab.optuna() as storage:
        note = json.dumps(storage.get_study_system_attrs(storage.get_study_id_from_name("tiny/bare")))
    for shown in (printed, page, note, study._repr_html_()):
        assert "the choice was made on test data" in shown
    assert "validation FAA" not in note
    run = study.runs["run"].iloc[0]
    assert (lab.folder / "storage" / "logs" / f"{run}.log").read_text() == "training with 1 and 1 call\n"


@pytest.mark.slow
def test_each_fault_fails_its_own_run_with_its_cause_and_leaves_no_process(lab):
    causes = {
        "raise": "ValueError: on purpose",
        "crash": "was ended by SIGSEGV",
        "hang": "longer than timeout = 3 seconds",
        "nan": "is NaN",
        "fraction": "look like fractions",
        "input": "EOFError",
    }
    lab.file.write_text(
        f'name = "tiny"\ntimeout = 3\n{FUNCTION}search.space."trainer.fault" = {[*causes, "stray", "none!"]}'
    )
    command = lab.start()
    assert command.finish() == 1
    assert "training with 1" in command.output and 'raise ValueError("on purpose")' in command.output
    results = load_results("tiny", lab.storage)
    runs = results.runs.set_index("trainer.fault")
    assert set(runs.index[runs["status"] == "complete"]) == {"stray", "none!"}
    records = results.records(list(runs["run"]))
    for fault, cause in causes.items():
        *output, last = records[runs["run"][fault]].error.splitlines()
        assert cause in last and "  training with 1 and 1 call" in output
    children = [int(path.read_text()) for path in lab.folder.glob("child *")]
    assert len(children) == 3 and all(map(is_gone, children))
    assert len(lab.calls()) == 8


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [FUNCTION, COMMAND], ids=["function", "command"])
def test_status_names_the_run_a_kill_repeats_no_finished_one_and_an_edit_retrains(lab, trainer):
    lab.file.write_text(SEARCH + trainer)
    (lab.folder / "hold 2 1").touch(), (lab.folder / "hold 2.0 1").touch()
    command = lab.start()
    command.until(lambda: (lab.folder / "calls").exists() and len(lab.calls()) == 4, "the fourth run")
    command.until(lambda: len(lab.export()) == 3, "the third result")
    assert "default (trainer.alpha = 2, seed 1, order natural; run" in lab.command("status").succeed()
    started = psutil.Process(command.pid).children(recursive=True)
    command.send(signal.SIGKILL)
    wait_for(lambda: all(is_gone(process.pid) for process in started), "the end of the trainer")
    lab.release()
    assert "3 runs trained, 3 already stored" in lab.start().succeed()
    assert len(lab.calls()) == 7 and len(set(lab.calls())) == 6
    (lab.folder / "other.py").write_text("LEVEL = 1\n")
    assert "6 already stored" in lab.command("plan", lab.file).succeed()
    (lab.folder / "helper.py").write_text("LEVEL = 60\n")
    assert "0 already stored" in lab.command("plan", lab.file).succeed()


@pytest.mark.slow
def test_a_plug_in_that_hangs_in_a_stack_fails_alone(tmp_path):
    with Lab(tmp_path) as lab:
        lab.hold("2-0-1")
        command = lab.start("--stack", 4, "--set", "timeout=6", "--set", "seeds=[0]", "--set", "data.tasks=2")
        assert command.finish() == 1 and "longer than timeout = 6 seconds" in command.output
        assert lab.export().groupby("lambda.replay")["status"].agg(set).to_dict() == {
            0.5: {"complete"},
            2: {"failed"},
        }


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (FUNCTION + "trainer.alhpa = 1", "trainer.alhpa: .* Did you mean 'alpha'"),
        (FUNCTION + "train.lr = 1", "train.lr: would be ignored: another trainer"),
        (FUNCTION + "trainer.seed = 1", "trainer.seed: is given by cltune"),
        (FUNCTION + COMMAND, "cannot go with trainer.name"),
        (FUNCTION + "fwt = true", "fwt: would be ignored"),
        (
            FUNCTION + 'search = { prune = true, space."trainer.alpha" = [1, 2] }',
            "search.prune: needs cltune's own",
        ),
        (FUNCTION + 'trainer.depends = ["nothing/*.py"]', "trainer.depends: .* must match"),
        (FUNCTION + "timeout = 0", "timeout: must be greater than 0"),
        ('trainer.name = "script.py"', "must name a function"),
        ('trainer.name = "json:dumps"', "trainer.obj: is required"),
        ('trainer.name = "math:sqrt"', "must take the argument 'seed'"),
        (COMMAND, "trainer.alpha: trainer.command has {alpha}"),
        (COMMAND + "trainer.alpha = 1\ntrainer.beta = 2", "has no {beta}"),
        ('trainer.command = "python script.py {seed}"', "must be a list"),
        ('trainer.command = ["{python}", "script.py"]', "must pass {seed} on"),
        ('trainer.command = ["{python}", "scirpt.py", "{seed}"]', "there is no file .*scirpt.py"),
        ('trainer.command = ["no-such-program", "{seed}"]', "there is no program"),
        ('orders = [0, 1]\ntrainer.command = ["{python}", "script.py", "{seed}"]', "cannot follow an order"),
        (
            'trainer.alpha = 1\ndata.name = "digits"\nmethod.name = "er"',
            "would be ignored without trainer.name",
        ),
    ],
)
def test_refusals(lab, tables, message):
    lab.file.write_text(tables)
    with pytest.raises(cltune.CltuneError, match=message):
        lab.run()


def test_a_sampler_draws_whole_numbers_only_when_told(lab, arms_of):
    for more, kind in (("", float), (", integer = true", int)):
        space = f'search = {{ sampler = "tpe", space."trainer.alpha" = {{ low = 1, high = 4{more} }} }}'
        assert set(map(type, arms_of(base=FUNCTION + space)["default"].values("trainer.alpha"))) == {kind}


def test_arguments_stay_arguments():
    values = {"a": "x; rm $(y) {seed}", "sizes": (1, 2), "on": True, "seed": 3, "order": (1, 0)}
    command = ["{a}", "{sizes}", "--s={sizes}", "{ON}", "{{a}}", '{"k": {seed}}', "{order}", "{classes:2}"]
    assert filled(command, values) == [
        "x; rm $(y) {seed}",
        "1",
        "2",
        "--s=1,2",
        "true",
        "{a}",
        '{"k": 3}',
        "[1, 0]",
        "1,0",
    ]


@pytest.mark.parametrize("order", ["natural", 7, (3, 1, 4, 0, 5, 9, 2, 6, 8, 7)])
def test_the_helper_gives_the_built_in_trainers_order(order):
    ours = [label for task in make_tasks(digits(), Split(), order).classes for label in task]
    assert (
        cltune.class_order(order, 10)
        == cltune.class_order(filled(["{order}"], {"order": order})[0], 10)
        == ours
    )


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (71.0, "returned float, not a dict"),
        ({"accuracy": 71}, "no test score, only the keys \\['accuracy'\\]"),
        ({"test": [70, 60]}, "must be a matrix"),
        ({"test": [[70, 60], [50]]}, "looks transposed"),
        ({"test": [[70, 60, 50]]}, "3 entries in row 1"),
        (
            {"test": [[70], [60, 50]], "val": [[70]]},
            "'val' is cut short: it has 1 rows, but there are 2 tasks",
        ),
        ({"test": [[70], [60, 150]]}, "row 2, column 2 is 150"),
        ({"test": [[70]], "val": [[0.7]]}, "behind val_faa .* fractions"),
        ({"test": [[70]], "faa": 60}, "its matrix gives 70"),
        ({"faa": "70"}, "not a number"),
        ({"faa": float("inf")}, "not from 0 to 100"),
    ],
)
def test_what_cannot_be_a_result(returned, message):
    with pytest.raises(cltune.CltuneError, match=message):
        checked_results(returned, None)


def test_square_arrays_and_tiny_percentages_are_results():
    assert checked_results({"test": np.array([[90, np.nan], [60, 80]])}, 2)["test"] == [[90], [60, 80]]
    assert checked_results({"faa": np.float32(1), "unit": "percent"}, None)["reported"] == {"faa": 1}


@pytest.mark.slow
@pytest.mark.parametrize("example", ["plain", "avalanche"])
def test_the_shipped_examples(example, tmp_path):
    if example == "avalanche" and not importlib.util.find_spec("avalanche"):
        pytest.skip("needs avalanche-lib")
    small = {"seeds": [0], "orders": [0], "verdict.runs": 2}
    runs = cltune.run_study(EXAMPLES / f"{example}.toml", storage=tmp_path, overrides=small, workers=1)
    assert set(runs["status"]) == {"complete"} and runs["faa"].max() > 50
