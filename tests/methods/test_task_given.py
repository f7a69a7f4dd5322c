"""The score with the task given, against kept models and runs that are told the task."""

import numpy as np
import pytest
import torch
from building import make_spec, records, trained

from cltune.engine.checkpoints import Checkpoints
from cltune.engine.final_model import export_model, import_model
from cltune.engine.job import Job
from cltune.engine.keys import trainings_of

BOTH = ("val_faa_task_given", "faa_task_given")


def given(record):
    return [record.scores()[name] for name in BOTH]


@pytest.mark.parametrize("settings", [{}, {"train.ema": 0.9}, {"method.name": "icarl"}, {"data.blurry": 0.5}])
def test_it_is_the_kept_models_accuracy_among_each_tasks_classes(settings, tmp_path):
    spec = make_spec(settings)
    (run,), (record,) = trained(spec), records(spec)
    (tmp_path / "model").write_bytes(export_model(run, spec.train.ema))
    model, data = import_model(tmp_path / "model", None), run.data.sequence.benchmark
    scores, truth = (
        model(torch.from_numpy(data.x_test).double()).detach(),
        np.array(data.classes)[data.y_test],
    )
    accuracies = []
    for names in record.class_order:
        answers = np.array(names)[scores[:, [model.classes.index(name) for name in names]].argmax(dim=1)]
        accuracies.append(100 * (answers == truth)[np.isin(truth, names)].mean())
    assert record.scores()["faa"] < record.scores()["faa_task_given"] == pytest.approx(np.mean(accuracies))


def test_a_hypernet_scores_as_if_it_were_told_the_task():
    hnet = {"method.name": "hnet", "train.optimizer": "adam", "train.lr": 0.01, "train.ema": 0.9}
    (inferring,), (told,) = (records(make_spec(hnet | {"data.scenario": kind})) for kind in ("class", "task"))
    assert given(inferring) == pytest.approx([told.scores()["val_faa"], told.scores()["faa"]])
    assert not told.scores().keys() & set(BOTH)


def test_a_diverged_run_guesses_within_its_task():
    (record,) = records(make_spec({"train.lr": 1e30}))
    chance = np.mean([100 / len(names) for names in record.class_order])
    assert record.status == "diverged" and given(record) == pytest.approx([chance, chance])


def test_sharing_a_first_task_or_resuming_changes_nothing(tmp_path):
    specs = [make_spec(own) for own in ({}, {"train.ema": 0.9}, {"lambda.replay": 4})]
    alone = [given(*records(spec)) for spec in specs]
    assert list(map(given, records(*specs))) == alone and len({own[1] for own in alone}) == 3

    (training,) = trainings_of(specs[1:2])
    checkpoints = Checkpoints(tmp_path, frozenset([Job((training,)).checkpoint_name(training, 1)]))
    records(specs[1], checkpoints=checkpoints)
    assert list(tmp_path.iterdir()) and given(*records(specs[1], checkpoints=checkpoints)) == alone[1]
