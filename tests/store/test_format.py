import io
import shutil
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest
from sqlalchemy import inspect, text

from cltune import CltuneError, load_runs, load_study, load_verdicts
from cltune.cli.status import status_text
from cltune.report.analysis import StudyAnalysis
from cltune.report.page import write_report
from cltune.store import schema
from cltune.store.location import Location
from cltune.store.queries import Store
from cltune.store.rows import StudyRow
from cltune.study.api import load_results

FORMAT_1 = Path(__file__).parent / "format-1"
STUDY = StudyRow("old", 0, "", [], [])


def opened(storage, create=False):
    return closing(Store(Location.of(storage), create))


def version_and_columns(storage):
    with opened(storage) as store, store.engine.connect() as connection:
        columns = [column["name"] for column in inspect(connection).get_columns("cltune_studies")]
        return schema.stored_version(connection), columns[4:]


def adding(column):
    return lambda connection: connection.execute(text(f"ALTER TABLE cltune_studies ADD {column} TEXT"))


def test_format_1_opens_whole(tmp_path):
    shutil.copy(FORMAT_1 / "cltune.db", tmp_path)
    expected = pd.read_csv(FORMAT_1 / "export.csv")
    runs = pd.read_csv(io.StringIO(load_runs("format", storage=tmp_path).to_csv(index=False)))
    pd.testing.assert_frame_equal(runs[expected.columns], expected, rtol=1e-12)
    assert set(runs["status"]) == {"complete", "diverged", "failed"}

    results = load_results("format", tmp_path)
    records = results.records(list(runs["run"]))
    for run in runs.itertuples():
        record = records[run.run]
        assert (record.status, record.seed, record.settings["data.name"]) == (run.status, run.seed, "digits")
        if run.status != "failed":
            assert record.scores()["faa"] == pytest.approx(run.faa)
            assert record.traces[0].losses["new"]
            assert record.environment["device"] == "cpu"
    assert "ValueError: broken on purpose" in status_text(Location.of(tmp_path), "format")
    assert "lunch" in write_report(StudyAnalysis(results), tmp_path / "report").read_text(encoding="utf-8")
    grid = optuna.load_study(study_name="format/grid", storage=str(Location.of(tmp_path)))
    assert grid.best_params == {"lambda.replay": 1}
    Store(Location.of(tmp_path), create=True).close()  # which upgrades it
    name = load_results("format", tmp_path).arms[0].optuna_study
    assert name == "format/grid"
    assert optuna.load_study(study_name=name, storage=str(Location.of(tmp_path))).trials == grid.trials


def test_format_2_opens_with_its_draws_and_verdicts(tmp_path):
    shutil.copy(FORMAT_1.with_name("format-2") / "cltune.db", tmp_path)
    expected = pd.read_csv(FORMAT_1.with_name("format-2") / "export.csv")
    runs = pd.read_csv(io.StringIO(load_runs("format", storage=tmp_path).to_csv(index=False)))
    pd.testing.assert_frame_equal(runs[expected.columns], expected, rtol=1e-12)
    means = expected.query("stage == 'verdict'").groupby("arm")["faa"].mean()
    pair = load_verdicts("format", storage=tmp_path).iloc[0]
    assert (pair["runs"], pair["difference"]) == (2, pytest.approx(means["grid"] - means["lunch"]))


def test_format_3_opens_with_its_outside_and_imported_runs(tmp_path):
    shutil.copy(FORMAT_1.with_name("format-3") / "cltune.db", tmp_path)
    for name in ("outside", "imported"):
        expected = pd.read_csv(FORMAT_1.with_name("format-3") / f"{name}.csv")
        runs = pd.read_csv(io.StringIO(load_runs(name, storage=tmp_path).to_csv(index=False)))
        pd.testing.assert_frame_equal(runs[expected.columns], expected, rtol=1e-12)
    assert load_verdicts("imported", storage=tmp_path)["verdict"].tolist() == ["better"]


# No answer is stored, and these follow the present rules.
WORKED_OUT = ["sentence", "low", "high", "basis", "larger", "lambda_matters"]
WORKED_OUT += [f"{side}_order{part}" for side in ("worst", "best") for part in ("", "_score", "_classes")]


def test_the_last_release_opens_with_its_race_conditions_and_verdicts(tmp_path):
    sample = FORMAT_1.with_name("format-3") / "17975bd.db"
    storage = shutil.copy(sample, tmp_path)
    for name, load in (("runs", load_runs), ("verdicts", load_verdicts)):
        expected = pd.read_csv(sample.with_name(f"17975bd-{name}.csv"))
        expected = expected.drop(columns=["about_arm", *WORKED_OUT], errors="ignore")
        table = pd.read_csv(io.StringIO(load("s", storage=storage).to_csv(index=False)))
        pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-12)


def test_format_4_opens_with_its_rivals_and_robustness(tmp_path):
    sample = FORMAT_1.with_name("format-4")
    study = load_study("s", storage=shutil.copy(sample / "cltune.db", tmp_path))
    assert {"rival", "extreme-order"} <= set(study.runs["stage"])
    for name in ("runs", "verdicts", "robustness"):
        expected = pd.read_csv(sample / f"{name}.csv").drop(columns=WORKED_OUT, errors="ignore")
        table = pd.read_csv(io.StringIO(getattr(study, name).to_csv(index=False)))
        pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-12)


def test_format_5_opens_with_what_was_chosen_and_what_was_read(tmp_path):
    sample = FORMAT_1.with_name("format-5")
    storage, expected = shutil.copy(sample / "cltune.db", tmp_path), pd.read_csv(sample / "runs.csv")
    runs = pd.read_csv(io.StringIO(load_runs("s", storage=storage).to_csv(index=False)))
    pd.testing.assert_frame_equal(runs[expected.columns], expected, rtol=1e-12)
    assert load_results("s", storage).arms[0].chosen == {"train.epochs": [10]}
    with opened(storage) as store:
        assert [list(reads.files) for reads in store.study("s").origin.reads] == [["width.txt"]]


def test_a_newer_format_is_refused_and_untouched(storage, tmp_path):
    with opened(storage, create=True) as store:
        store.transact(lambda db: db.execute(schema.versions.update().values(version=schema.VERSION + 1)))
        store.transact(schema.trials.drop)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for create in (True, False):
        with pytest.raises(CltuneError, match=f"format {schema.VERSION + 1}, from a newer cltune"):
            Store(Location.of(storage), create)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == files
    with closing(store):
        assert store.transact(lambda db: db.execute(schema.versions.select()).scalar()) == schema.VERSION + 1
        assert not store.transact(lambda db: inspect(db).has_table(schema.trials.name))


def test_migrations_apply_in_order_and_all_or_none(storage, monkeypatch):
    def interrupted(connection):
        raise KeyboardInterrupt

    today = schema.VERSION
    with opened(storage, create=True) as store:
        stored = store.begin_study(STUDY, "identity")
    with monkeypatch.context() as newer:
        newer.setattr(schema, "VERSION", today + 2)
        newer.setattr(schema, "MIGRATIONS", {today: adding("one"), today + 1: interrupted})
        with pytest.raises(KeyboardInterrupt):
            Store(Location.of(storage), create=False)
    assert version_and_columns(storage) == (today, [])

    monkeypatch.setattr(schema, "VERSION", today + 2)
    monkeypatch.setattr(schema, "MIGRATIONS", {today: adding("one"), today + 1: adding("two")})
    for _ in range(2):
        assert version_and_columns(storage) == (today + 2, ["one", "two"])
    with opened(storage) as store:
        assert store.study("old") == stored


def test_every_format_has_its_migration_and_its_sample():
    assert set(schema.MIGRATIONS) == set(range(1, schema.VERSION))
    for version in range(1, schema.VERSION + 1):
        assert (FORMAT_1.with_name(f"format-{version}") / "cltune.db").exists()
