"""Seeded property-based tests of the parser, `--set` and run keys."""

import json
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cltune import CltuneError, registry
from cltune.config.definition import BUILT_IN_STUDY, load_study
from cltune.config.file import read_study_file
from cltune.config.layers import read_layers
from cltune.config.outline import read_outline
from cltune.config.settings import Reader
from cltune.options import options_of
from cltune.spec import RunSpec, Split, Train

RATES = st.floats(1e-6, 0.9)
VALUES = {
    "train.lr": RATES,
    "train.momentum": RATES,
    "train.ema": RATES,
    "train.batch_size": st.integers(1, 512),
    "train.precision": st.sampled_from(["float32", "float64", "bf16"]),
    "data.scenario": st.sampled_from(["class", "task", "domain"]),
    "data.tasks": st.integers(2, 5),
    "data.augment": st.booleans(),
    "model.hidden": st.lists(st.integers(1, 9), max_size=2),
    "method.name": st.sampled_from(["er", "mir", "derpp"]),
    "method.buffer": st.integers(1, 10**6),
    "weighting.name": st.sampled_from(["fixed", "uncertainty"]),
    "lambda.replay": st.floats(1e-3, 1e3),
}
SETTINGS = st.fixed_dictionaries({}, optional=VALUES).map(
    lambda drawn: {"data.name": "digits", "method.name": "er", "train.ema_limit": False} | drawn
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "study.toml"


def loaded(path, values, overrides=()):
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return load_study(path, overrides).arms[0].default


@given(values=SETTINGS, random=st.randoms(use_true_random=False))
def test_equal_settings_give_equal_keys_however_they_are_written(path, values, random):
    plain = loaded(path, values)
    assert {key: plain.settings()[key] for key in values} == values
    written, typed = {"name": "another"}, []
    defaults = {
        "train.epochs": plain.train.epochs,
        "train.head": "full",
        "model.name": "mlp",
        "lambda.new": 1,
    }
    for key, value in random.sample(list((values | defaults).items()), len(values) + len(defaults)):
        if not isinstance(value, list):
            value = random.choice([value, str(value), str(value).upper()])
        spelt = random.choice([key, key.upper(), f'"{key}"'])
        if random.random() < 0.5:
            written[spelt] = value
        else:
            written[key] = "replaced"
            typed.append(f"{spelt}={value}")
    assert loaded(path, written, typed).key == plain.key


@given(values=SETTINGS, key=st.sampled_from(sorted(VALUES)), data=st.data())
def test_a_changed_setting_changes_the_key(path, values, key, data):
    before = loaded(path, values)
    value = data.draw(VALUES[key].filter(lambda value: value != before.settings()[key]))
    assert loaded(path, values, [f"{key}={value}"]).key != before.key


def other_values(option):
    for kind in (option.annotation, *get_args(option.annotation)):
        if get_origin(kind) is Literal:
            return get_args(kind)
    return [True, False, 3, 14, 0.375, [0.25, 0.75]]


BASE = {"data.name": "digits", "data.scenario": "task", "method.name": "er"}
# Some options count only beside another.
ENABLING = [{}, {"train.optimizer": "adam"}, {"train.lr_milestones": [0.5]}]
ENABLING += [{"method.online": True}, {"method.hidden": [4]}, {"train.momentum": 0.9}]
ENABLING += [
    {"data.scenario": "class"},
    {"data.scenario": "class", "data.blurry": 0.1},
    {"data.augment": True},
]
OWNERS = [("train", None, Train), ("data", None, Split)] + [
    (kind, name, registry.import_attribute(reference))
    for kind in ("method", "weighting")
    for name, reference in registry.BUILT_IN[kind].items()
]
OWNERS += [
    ("model", name, registry.import_attribute(registry.BUILT_IN["model"][name])) for name in ("mlp", "resnet")
]
OWNERS = [owner for owner in OWNERS if options_of(owner[2])]


@pytest.mark.parametrize(
    ("section", "name", "factory"), OWNERS, ids=[name or kind for kind, name, _ in OWNERS]
)
def test_every_option_enters_the_key(section, name, factory):
    reader, base = Reader(Path()), BASE | ({f"{section}.name": name} if name else {})
    for option, declared in options_of(factory).items():
        if (name, option) in (("rar", "updates"), (None, "ema_limit")):
            continue  # the first is refused, and the second acts through train.ema
        key, changes = f"{section}.{option}", []
        for enabling in ENABLING:
            for value in other_values(declared):
                with suppress(CltuneError):
                    before, after = (reader.configure(base | enabling | own) for own in ({}, {key: value}))
                    if after.spec.settings()[key] != before.spec.settings()[key]:
                        changes.append(after.spec.key != before.spec.key)
            if changes:
                break
        assert changes and all(changes), key


def test_every_field_of_a_run_but_the_place_of_its_data_enters_the_key(path):
    spec = loaded(path, BASE)
    other = loaded(
        path,
        {"data.name": "digits", "data.size": 4, "model.hidden": [3], "method.name": "der", "train.lr": 1}
        | {"weighting.name": "uncertainty"},
    )
    other = replace(other, seed=1, order=1, until=2, first=(("lr", 0.5),), schedule=((("train.lr", 0.5),),))
    other = replace(other, inputs="edited")
    names = [field.name for field in fields(RunSpec)]
    assert [n for n in names if replace(spec, **{n: getattr(other, n)}).key == spec.key] == ["data"]


@settings(max_examples=300)
@given(
    place=st.floats(0, 1), length=st.integers(0, 12), inserted=st.text("[]{}=,.\"'#\n\\ 01e-aλ", max_size=4)
)
def test_damaged_text_is_read_or_refused_but_never_crashes(path, place, length, inserted):
    text = BUILT_IN_STUDY.read_text(encoding="utf-8")
    at = int(place * len(text))
    path.write_text(text[:at] + inserted + text[at + length :], encoding="utf-8")
    try:
        _, top, arms = read_layers(read_study_file(path))
        assert all(len(read_outline(top, arm).repeats) for arm in arms.values())
    except CltuneError as error:
        assert "\n" not in str(error)


KEYS = [*VALUES, "name", "seeds", "orders", "fwt", "confirm", "confirm.seeds", "arms", "data", "data.size"]
KEYS += ["search", "search.space", "search.objective", "search.tune_on", "train.betas", "train.lr.low", ""]
ATOMS = st.sampled_from(
    [
        "0",
        "1",
        "2",
        "-1",
        "0.5",
        "inf",
        "1e99",
        "true",
        "none",
        "default",
        "''",
        "a:b",
        "1979-05-27",
        "{}",
        "[]",
    ]
)
JUNK = ATOMS | st.lists(ATOMS, max_size=2).map(lambda items: f"[{','.join(items)}]")
JUNK |= st.builds("{{low={},high={},points=2}}".format, ATOMS, ATOMS)


@settings(max_examples=400)
@given(prefix=st.sampled_from(["", "arms.a.", "search.space."]), key=st.sampled_from(KEYS), value=JUNK)
def test_any_set_is_taken_or_refused_but_never_crashes(path, prefix, key, value):
    try:
        assert loaded(path, BASE, [f"{prefix}{key}={value}"]).fingerprint
    except CltuneError as error:
        assert str(error).startswith(f"{path}: ")
