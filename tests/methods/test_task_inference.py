"""Hypernets in the class scenario, against the task scenario's networks and SciPy's entropy."""

import numpy as np
import pytest
import torch
from building import everything, make_spec, records, trained
from scipy.special import softmax
from scipy.stats import entropy

from cltune.engine.final_model import export_model, import_model
from cltune.engine.task_inference import least_entropy
from cltune.errors import OptionError

HYPERNETS = ["hnet", "hnet-random", "h-embedding"]
SETTINGS = {"method.name": "hnet", "data.scenario": "class", "train.optimizer": "adam", "train.lr": 0.01}
NORMALISED = {"model.name": "custom.py:normalised"}


def by_entropy(run):
    """The test accuracy on each task so far, one example at a time."""
    sequence, tasks = run.data.sequence, range(len(run.history))
    rows = sequence.test.rows(0, tasks[-1])
    logits = [run.net(task)(run.data.inputs(sequence.test, rows)).numpy() for task in tasks]
    answers = []
    for row in rows:
        own = [logits[task][row, slice(*sequence.heads[task])] for task in tasks]
        task = np.argmin([entropy(softmax(head)) for head in own])
        answers.append(sequence.heads[task][0] + own[task].argmax())
    right = np.array(answers) == sequence.test.label[rows]
    return [100 * right[sequence.test.rows(task, task)].mean() for task in tasks]


@pytest.mark.slow
@pytest.mark.parametrize("name", HYPERNETS)
def test_it_trains_as_if_told_the_task_and_answers_by_entropy(name):
    settings = SETTINGS | NORMALISED | {"method.name": name}
    (inferring,) = trained(make_spec(settings))
    told = make_spec(settings | {"data.scenario": "task"})
    for tasks in (2, 3):
        (reference,) = trained(told.stopped_after(tasks))
        accuracies = inferring.history[tasks - 1]["None"]["accuracies"][1]
        assert accuracies == pytest.approx(by_entropy(reference))
        assert sum(accuracies) < sum(reference.history[-1]["None"]["accuracies"][1])
    assert torch.equal(everything(inferring), everything(reference))


def test_stacks_and_evaluations_during_a_task_agree_with_a_run_alone():
    specs = [make_spec(SETTINGS | {"train.eval_every": 1, "train.steps": 3}, seed, seed) for seed in (0, 1)]
    for spec, stacked in zip(specs, records(*specs, stack=2), strict=True):
        assert (stacked.environment["stack"], stacked.task_identity) == (2, False)
        assert stacked.test == records(spec)[0].test == [trace.eval_test[-1] for trace in stacked.traces]


@pytest.mark.parametrize("ema", [None, 0.9])
def test_a_kept_model_infers_the_task(ema, tmp_path):
    (run,) = trained(make_spec(SETTINGS | NORMALISED | {"train.ema": ema, "data.normalize": True}))
    (tmp_path / "model").write_bytes(export_model(run, ema))
    model, sequence = import_model(tmp_path / "model", None), run.data.sequence
    benchmark, accuracies = sequence.benchmark, []
    for task in range(3):
        index = sequence.test.index[sequence.test.rows(task, task)]
        answers = model(torch.from_numpy(benchmark.x_test[index])).argmax(dim=1)
        names = np.array(benchmark.classes)[benchmark.y_test[index]]
        accuracies.append(100 * np.mean(np.array(model.classes)[answers] == names))
    assert accuracies == pytest.approx(run.history[-1][str(ema)]["accuracies"][1])


def test_the_more_confident_head_wins_where_both_entropies_round_to_zero():
    heads = [torch.tensor([[0.0, 900.0]]), torch.tensor([[1000.0, 0.0, 0.0]])]
    assert least_entropy(heads).tolist() == [[0, 0, 1, 0, 0]]


def test_a_broken_network_is_not_hidden_by_a_sound_one():
    assert least_entropy([torch.tensor([[0.0, 9.0]]), torch.tensor([[0.0, -torch.inf]])]).isnan().all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data.tasks": 10}, "two classes or more"),
        ({"data.blurry": 0.5}, "share no class"),
        ({"data.scenario": "domain", "data.tasks": 5}, "a head for each task"),
        ({"train.head": "growing"}, "its own head"),
        ({"train.eval_ahead": True}, "no network for a task"),
        ({"method.name": "packnet"}, "must be told the task"),
    ],
)
def test_what_cannot_be_inferred_is_refused(change, cause):
    with pytest.raises(OptionError, match=cause):
        make_spec(SETTINGS | change)
