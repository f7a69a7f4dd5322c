"""No split that cltune makes parts what belongs together, and no test example decides how it trains."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import cltune
from cltune.data import Benchmark
from cltune.data.division import Wishes
from cltune.data.factory import as_benchmark
from cltune.data.groups import copies_in
from cltune.data.parts import Part, from_parts
from cltune.data.sources.arrays import npz
from cltune.data.sources.folders import folders
from cltune.data.sources.table import table
from cltune.data.tasks import make_tasks
from cltune.errors import OptionError
from cltune.spec import InputOptions, Split

OFF = InputOptions(groups=False)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def film(rng):
    def film(folder, frames=5, side=8, tag="f"):
        """Frames that are nearly the same, and say nothing of their class."""
        folder.mkdir(parents=True, exist_ok=True)
        scene = rng.integers(20, 235, (side, side, 3))
        for frame in range(frames):
            pixels = scene + rng.integers(-4, 5, scene.shape)
            Image.fromarray(pixels.astype("u1")).save(folder / f"{tag}{frame}.png")

    return film


def sides(data, **split):
    """The inputs for training, validation and testing."""
    tasks = make_tasks(data, Split(**{"tasks": len(data.task_names) or 1} | split), "natural")
    return data.x_train[tasks.train.index], data.x_train[tasks.validation.index], data.x_test


def first_values(data, **split):
    return [set(x.reshape(len(x), -1)[:, 0].tolist()) for x in sides(data, **split)]


def apart(sets):
    return all(sets) and sum(map(len, sets)) == len(set().union(*sets))


def scores(tmp_path, **data):
    """Of a classifier that can remember every example."""
    study = {"name": "s", "data": data, "method": {"name": "ridge"}, "model": {"name": "linear"}}
    (run,) = cltune.run_study(study, storage=tmp_path / "storage", workers=1).itertuples()
    assert run.status == "complete"
    return run.val_faa, run.faa


@given(seed=st.integers(0, 999), groups=st.integers(12, 60), classes=st.integers(2, 4), named=st.booleans())
def test_no_group_is_parted_and_every_class_is_on_every_side(seed, groups, classes, named):
    rng = np.random.default_rng(seed)
    group = rng.integers(0, groups, 400)
    x = np.stack([group, rng.random(400) * named], 1).astype("f") / 64
    part = Part(x, rng.integers(0, classes, 400), "x", "y", group=group if named else None)
    data = from_parts([part], Wishes("data", InputOptions()))
    assert apart(first_values(data, split_seed=seed))
    tasks = make_tasks(data, Split(tasks=1, split_seed=seed), "natural")
    assert {len(set(own.label)) for own in (tasks.train, tasks.validation, tasks.test)} == {classes}
    assert 0.1 < len(data.y_test) / 400 < 0.4


def test_data_without_groups_keeps_its_split_and_its_runs(tmp_path, rng):
    np.savez(file := tmp_path / "d.npz", x=rng.random((90, 4)), y=np.arange(90) % 3)
    assert npz(file).fingerprint == npz(file, input_options=OFF).fingerprint


def test_examples_are_equal_only_if_all_their_values_are():
    x = np.zeros((4, 3000), "f")
    x[1, 0], x[2, 1500] = 1, -0.0
    assert copies_in([x[:2], x[2:].astype("u1")]).tolist() == [0, 1, 0, 0] == copies_in([x]).tolist()


def test_copies_of_noise_score_chance(tmp_path, rng):
    x, y = rng.normal(size=(150, 200)), np.arange(150) % 10
    np.savez(file := tmp_path / "d.npz", x=np.tile(x, (3, 1)), y=np.tile(y, 3))
    assert max(scores(tmp_path, name="npz", root=file)) < 30
    assert scores(tmp_path, name="npz", root=file, groups=False)[1] > 80


def test_one_picture_in_two_formats_stays_on_one_side(tmp_path):
    for shade in range(40, 70):
        (folder := tmp_path / f"class{shade % 2}").mkdir(exist_ok=True)
        for suffix in ("png", "bmp", "tif"):
            Image.new("L", (4, 4), shade).save(folder / f"{shade}.{suffix}")
    data = folders(tmp_path)
    assert apart(first_values(data)) and (data.x_test[:, 0, 0, 0] % 2 == data.y_test).all()


def test_copies_are_kept_together_across_tasks_and_in_a_factory():
    x, y = np.tile(np.arange(60.0, dtype="f")[:, None] / 64, (2, 1)), np.arange(120) % 2
    made = Benchmark(
        x, y, x[:4] + 1, y[:4], ("a", "b"), task_train=np.arange(120) // 60, task_test=[0, 0, 1, 1]
    )
    assert apart(first_values(as_benchmark(made), scenario="domain"))
    assert apart(first_values(as_benchmark(list(zip(x, y, strict=True)))))


@pytest.mark.parametrize("inside", ["patient{}", "images/patient{}/left"])
def test_the_files_of_a_sub_folder_score_chance(tmp_path, film, inside):
    for patient in range(60):
        film(tmp_path / "scans" / f"class{patient % 10}" / inside.format(patient))
    assert max(scores(tmp_path, name="folders", root=tmp_path / "scans")) < 35
    assert min(scores(tmp_path, name="folders", root=tmp_path / "scans", groups=False)) > 90


def test_a_patient_in_several_classes_is_one_group(tmp_path, film):
    for label, patient in product("ab", range(6)):
        film(tmp_path / label / f"Patient {patient}")
    data = folders(tmp_path)
    assert data.classes == ("a", "b") and len(set(data.group_train)) == 5


def test_a_single_sub_folder_is_no_group_and_two_are_too_few(tmp_path, film):
    for name in "ab":
        film(tmp_path / name / "images", frames=10)
    assert folders(tmp_path).fingerprint == folders(tmp_path, input_options=OFF).fingerprint
    for name in "ab":
        film(tmp_path / name / f"more of {name}")
    with pytest.raises(OptionError, match=r"data\.groups: .*too few groups.*data\.groups = false"):
        sides(folders(tmp_path, domains=False))


@pytest.mark.parametrize(("column", "named"), [("Group", True), ("Patient ID", "patient id")])
def test_a_column_or_an_array_names_the_groups(tmp_path, rng, column, named):
    group, y = np.arange(200) // 10, np.arange(200) % 2
    x = np.stack([group / 32, rng.random(200)], 1)
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], column: group, "label": y}).to_csv(
        tmp_path / "d.csv", index=False
    )
    np.savez(tmp_path / "d.npz", x=x, y=y, **{column: group})
    for source, file in ((table, "d.csv"), (npz, "d.npz")):
        data = source(tmp_path / file, input_options=InputOptions(groups=named))
        assert data.input_shape == (2,) and apart(first_values(data)) and not data.warnings
        with pytest.raises(OptionError, match=r"data\.groups: .* has no"):
            source(tmp_path / file, input_options=InputOptions(groups="ward"))


@pytest.mark.parametrize(
    "keys", [{}, {"shared_test": True}, {"shared_test": ["s1", "s2"]}, {"own_tasks": False}]
)
def test_core50_is_tested_and_validated_on_whole_sessions(tmp_path, film, keys):
    for session in range(1, 12):
        for thing in range(1, 11):
            film(tmp_path / "core50" / f"s{session}" / f"o{thing}", frames=3)
    assert max(scores(tmp_path, name="folders", root=tmp_path / "core50", **keys)) < 35
    if not keys:
        data = folders(tmp_path / "core50")
        assert data.test_source == "all of 's3', 's7', 's10'" and len(data.task_names) == 7


def test_other_sessions_are_asked_about(tmp_path, rng):
    session = np.arange(240) // 30
    x = np.stack([session / 8, rng.random(240)], 1)
    np.savez(file := tmp_path / "d.npz", x=x, y=np.arange(240) % 3, task=[f"Session {n}" for n in session])
    with pytest.raises(OptionError, match=r"data\.shared_test: .* look like sessions"):
        npz(file)
    assert apart(first_values(npz(file, shared_test=True), scenario="domain"))
    with pytest.raises(OptionError, match=r"data\.groups: .* too few"):
        npz(file, shared_test=tuple(f"Session {n}" for n in range(4)))


def test_a_validation_split_is_used_as_it_is(tmp_path):
    shades = {"train": range(40, 60), "val": range(60, 66), "test": range(66, 70)}
    rows = [(split, shade, shade % 2) for split, own in shades.items() for shade in own]
    for split, shade, label in rows:
        (folder := tmp_path / "images" / split / str(label)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), shade).save(folder / f"{shade}.png")
    pd.DataFrame(rows, columns=["split", "a", "label"]).to_csv(tmp_path / "d.csv", index=False)
    arrays = {f"x_{split}": np.array(own, "f")[:, None] for split, own in shades.items()}
    np.savez(
        tmp_path / "d.npz", **arrays, **{f"y_{split}": np.array(own) % 2 for split, own in shades.items()}
    )
    made = {split: [(np.array([n], "f"), n % 2) for n in own] for split, own in shades.items()}
    for data in (
        folders(tmp_path / "images"),
        table(tmp_path / "d.csv"),
        npz(tmp_path / "d.npz"),
        as_benchmark(made),
    ):
        assert first_values(data) == list(map(set, shades.values()))
        with pytest.raises(OptionError, match=r"data\.validation: would be ignored"):
            sides(data, validation=0.3)
    train, validation, _ = first_values(
        npz(tmp_path / "d.npz", input_options=InputOptions(own_validation=False))
    )
    assert train | validation == set(range(40, 66)) and len(validation) == 2


def test_what_a_given_split_has_in_common_is_said(tmp_path, rng):
    x, y = rng.random((20, 3)), np.arange(20) % 2
    np.savez(file := tmp_path / "d.npz", x_train=x, y_train=y, x_test=x[:4], y_test=y[:4])
    assert npz(file).warnings[0].startswith("4 of the 4 test examples also occur in the training data")


def test_test_images_decide_neither_shape_nor_scale(tmp_path, film):
    for label in "ab":
        (tmp_path / "train" / label).mkdir(parents=True)
        for shade in range(3):
            Image.new("L", (8, 8), shade + 3 * (label == "b")).save(
                tmp_path / "train" / label / f"{shade}.png"
            )
        film(tmp_path / "test" / label, frames=9, side=16)
    data = folders(tmp_path)
    assert (data.input_shape, data.stored.divisor) == ((1, 8, 8), 1)


def test_what_cltune_holds_out_for_testing_decides_no_scale(tmp_path, rng):
    x, y = rng.integers(0, 100, (50, 6)), np.arange(50) % 2
    np.savez(file := tmp_path / "d.npz", x=x, y=y)
    before = npz(file)
    x[(x == before.x_test[0]).all(1), 0] = 250
    np.savez(file, x=x, y=y)
    assert np.array_equal(npz(file).x_train, before.x_train) and npz(file).x_test.max() == 250
