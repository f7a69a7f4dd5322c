"""A recording serves every later task and job with the same step, and no other."""

import pytest
import torch
from building import EVERY_PART, NORMALISED, everything, make_spec, trained, with_extras

from cltune.engine.devices import release_memory
from cltune.engine.fast import capture, seats
from cltune.engine.job import Capture
from cltune.support.notices import notice

LONG = {"data.tasks": 5, "train.steps": 13, "train.lr": 0.003}


@pytest.fixture
def recordings(monkeypatch):
    notice.cache_clear()
    made, traced = [], capture.traced
    monkeypatch.setattr(capture, "traced", lambda *arguments: made.append(1) or traced(*arguments))
    return made


def assert_as_if_plain(specs, **together):
    recorded = trained(*specs, capture=Capture.RECORDED, **together)
    for run, plain in zip(recorded, trained(*specs, capture=Capture.NEVER, **together), strict=True):
        assert torch.equal(everything(run), everything(plain))
        assert run.trace.losses == plain.trace.losses


def two_jobs(settings):
    """They differ in all that is a tensor: seeds, orders, λ and the rate."""
    for job in (1, 2):
        own = settings | {"train.lr": settings["train.lr"] / job}
        terms = () if own.get("weighting.name") == "auto" else make_spec(own).lambdas
        weights = {f"lambda.{term}": job * value for term, value in terms if term != "new"}
        yield [make_spec(own | weights, 2 * job + n, job + n) for n in (0, 1)]


@pytest.mark.parametrize(("together", "expected"), [({"stack": 2}, 2), ({"lanes": 2}, 4), ({}, 2)])
def test_each_lane_records_once_without_replay_and_once_with(together, expected, recordings, caplog):
    for specs in two_jobs(LONG | {"train.schedule": "cosine", "train.ema": 0.9}):
        assert_as_if_plain(specs, **together)
    assert (len(recordings), caplog.text) == (expected, "")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in EVERY_PART if name != "l2p"])
def test_a_kept_recording_changes_no_digit_of_any_part(name, monkeypatch, recordings, caplog):
    """Without the check at first use, which is only a second line of defence.

    A CUDA graph keeps no tensor alive, so all memory that a recording touches must be its seat's.
    """
    leave, strays = seats.leave, []

    def searched(seat):
        for inputs, replay in seat.recordings.values():
            held = {tensor.untyped_storage().data_ptr() for tensor in (*seat.tensors, *inputs.values())}
            strays.extend(t for t in replay.args if t.numel() and t.untyped_storage().data_ptr() not in held)
        leave(seat)

    monkeypatch.setattr(seats, "leave", searched)
    monkeypatch.setattr(capture.Captured, "_agree", lambda *_: True)
    settings = dict(with_extras(EVERY_PART[name], eval_every=20).items() - NORMALISED.items())
    for specs in two_jobs(LONG | {"data.tasks": 4, "data.per_class": 26} | settings):
        assert_as_if_plain(specs, stack=2)
    assert (strays, caplog.text) == ([], "")


def test_a_step_that_reads_its_task_is_recorded_in_each(recordings):
    """LwF's teacher equals its student at first, so one update would not show that the old heads differ."""
    assert_as_if_plain([make_spec(LONG | {"method.name": "lwf"})])
    assert len(recordings) == 5


def test_a_lone_runs_kept_tensors_are_not_written_over_by_the_next():
    assert_as_if_plain([make_spec(LONG | {"method.name": "si", "data.tasks": 3}, seed) for seed in (0, 1)])


def test_a_plug_ins_recordings_end_with_their_phase(recordings):
    trained(make_spec(LONG | NORMALISED), capture=Capture.RECORDED)
    assert len(recordings) == 5


def test_freeing_memory_drops_them(recordings):
    for _ in range(2):
        trained(make_spec(LONG), capture=Capture.RECORDED)
        release_memory()
    assert len(recordings) == 4
