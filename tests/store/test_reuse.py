"""What is trained, kept and shown when a study is run again, extended or changed."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from processes import assert_same
from sqlalchemy import MetaData

from cltune import CltuneError
from cltune.store.location import Location
from cltune.store.queries import Store

LAMBDAS = "search.space.lambda.replay"


def finished_by(lab, overrides):
    """The export, and the "λ-seed" of each training that it took."""
    before = len(lab.begun())
    runs = lab.run(overrides)
    return runs, sorted(place[:-2] for place in lab.begun()[before:] if place.endswith("-3"))


def rows_by_table(storage):
    with closing(Store(Location.of(storage), create=False)) as store, store.engine.connect() as connection:
        tables = MetaData()
        tables.reflect(connection)
        return {
            name: sorted(repr(tuple(row)) for row in connection.execute(table.select()))  # a Row abridges
            for name, table in tables.tables.items()
        }


def counts(lab):
    return {name: len(trials) for name, trials in lab.trials().items()}


@pytest.mark.slow
def test_only_what_is_new_is_trained(lab, undisturbed):
    first = lab.run()
    lab.assert_ends_as(undisturbed)
    stored = rows_by_table(lab.storage)
    assert finished_by(lab, {})[1] == []
    assert rows_by_table(lab.storage) == stored

    other, trained = finished_by(lab, {"name": "other"})
    assert trained == []
    assert other.equals(first)

    wider = {LAMBDAS: [0.5, 1, 2]}
    assert finished_by(lab, wider)[1] == ["1-0", "1-1"]
    assert counts(lab) == {
        f"{study}/{arm}{past}": trials
        for study, past, trials in [("tiny", " (revision 1)", 2), ("other", "", 2), ("tiny", "", 3)]
        for arm in ("plain", "ema")
    }
    wider["seeds"] = [0, 1, 2]
    runs, trained = finished_by(lab, wider)
    assert trained == ["0.5-2", "1-2", "2-2"]
    assert len(runs) == 18
    assert runs.set_index("run").loc[first["run"], "seconds"].tolist() == first["seconds"].tolist()
    lab.assert_ends_as(runs)
    # Means over two seeds are not shown beside means over three.
    assert {trial.user_attrs["runs"] for trial in lab.trials()["tiny/plain"]} == {3}
    assert {trial.user_attrs["runs"] for trial in lab.trials()["tiny/plain (revision 2)"]} == {2}


@pytest.mark.slow
def test_more_orders_arms_and_choices_extend_a_study(sqlite_lab):
    edits = {"seeds": [0], LAMBDAS: [2], "search.space.train.optimizer": ["sgd"]}
    known = set(sqlite_lab.run(edits)["run"])
    for edit, new_runs, trainings in (
        ({"orders": ["natural", 1]}, 2, 1),
        ({"search.space.train.optimizer": ["adam", "sgd"]}, 4, 2),
        ({"arms.small.method.buffer": 10}, 4, 4),
    ):
        edits |= edit
        runs, trained = finished_by(sqlite_lab, edits)
        assert (len(runs), len(trained)) == (len(known) + new_runs, trainings)
        assert known < set(runs["run"])
        known = set(runs["run"])
        sqlite_lab.assert_ends_as(runs)


@pytest.mark.slow
def test_a_changed_setting_neither_mixes_nor_deletes(lab, undisturbed):
    lab.run()
    changed = lab.run({"train.lr": 0.05})
    assert not set(changed["run"]) & set(undisturbed["run"])
    lab.assert_ends_as(changed)
    assert_same(lab.export(revision=1), undisturbed)
    with pytest.raises(CltuneError, match="has revisions 1 to 2"):
        lab.export(revision=3)

    assert finished_by(lab, {})[1] == []
    lab.assert_ends_as(undisturbed)
    assert_same(lab.export(revision=2), changed)
    old = lab.trials()["tiny/plain (revision 2)"]
    means = changed[changed["arm"] == "plain"].groupby("trial")["val_faa"].mean()
    assert [trial.value for trial in old] == pytest.approx(list(means))


def test_the_first_result_wins_and_only_a_failure_is_replaced(lab):
    key = lab.run({"seeds": [0], LAMBDAS: [2]})["run"][0]
    with closing(Store(Location.of(lab.storage), create=False)) as store:
        stored = store.records([key])[key]
        failure = replace(stored, status="failed", test=[], validation=[], traces=[], error="λ\0 \udc80")
        store.add_runs([replace(stored, test=stored.validation)])
        store.add_runs([failure])
        assert store.records([key])[key] == stored
        store.add_runs([replace(failure, key="new")])
        assert store.records(["new"])["new"].error == "λ ?"
        store.add_runs([replace(stored, key="new", seed=2**63)])
        assert store.records(["new"])["new"] == replace(stored, key="new", seed=2**63)


def test_test_scores_never_reach_optuna(sqlite_lab):
    """With other test labels, in the same file and process, Optuna's tables differ in no score."""
    lab = sqlite_lab
    honest, before = lab.run(), rows_by_table(lab.storage)
    with np.load(lab.folder / "digits.npz") as file:
        arrays = dict(file)
    np.savez(lab.folder / "digits.npz", **arrays | {"y_test": (arrays["y_test"] + 1) % 10})
    lab.storage = str(lab.folder / "second")
    wrong, after = lab.run(), rows_by_table(lab.storage)
    assert (wrong["faa"] != honest["faa"]).all()

    def timeless(rows):
        kept = [row for row in rows if not re.search("'(seconds|cell|identity)'", row)]
        varying = r"datetime\.datetime\(.*?\)|^\(\d+,|The report.{1,12} shares of the variance .*?\.\\"
        return sorted(re.sub(varying, "", row) for row in kept)

    notes_and_graphs = "".join(before["study_system_attributes"])
    assert "dashboard:note" in notes_and_graphs
    assert "scatter" in notes_and_graphs
    for table in before:
        if not table.startswith("cltune_"):
            assert timeless(after[table]) == timeless(before[table]), table
