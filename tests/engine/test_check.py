"""`cltune check` passes what is right, and names the mode that is wrong or did not run."""

import re

import pytest

from cltune.cli import check
from cltune.engine import fit
from cltune.engine.fast import compiled, seats
from cltune.engine.update.step import Step
from cltune.study.__main__ import main


@pytest.fixture
def verdicts(monkeypatch, capsys):
    monkeypatch.setattr(check, "_MODELS", {name: (own, 2, 12) for name, (own, *_) in check._MODELS.items()})

    def run():
        status = main(["check", "--device", "cpu"])
        rows = re.findall(r"(?m)^  ([a-z]+) +(.+?)  .*?(ok|FAILED.*)$", capsys.readouterr().out)
        return status, {f"{model} {mode}": verdict for model, mode, verdict in rows}

    return run


@pytest.mark.slow
def test_this_machine_passes(verdicts):
    status, rows = verdicts()
    assert (status, set(rows.values())) == (0, {"ok"})
    assert {"resnet rerun in a worker", "mlp captured", "mlp stacked", "resnet bfloat16"} <= rows.keys()


def test_a_way_that_differs_and_one_that_falls_back_both_fail(verdicts, monkeypatch):
    class TooFastInAStack(Step):
        def __init__(self, runs, phases):
            super().__init__(runs, phases)
            self.scale_rate(1.001 if len(runs) > 1 else 1)

    monkeypatch.setattr(check, "_rerun_fault", lambda _: None)
    monkeypatch.setattr(fit, "Step", TooFastInAStack)
    monkeypatch.setattr(compiled, "_replayed", lambda *_: lambda: None)
    status, rows = verdicts()
    assert status == 1
    assert "the difference is above 1e-06" in rows.pop("mlp stacked")
    assert "runs uncaptured" in rows.pop("mlp captured")
    assert set(rows.values()) == {"ok"}


def test_it_finds_a_kept_recording_that_has_an_earlier_runs_values(verdicts, monkeypatch):
    take = seats.take

    def without_copying(lane, shape, tensors, task):
        for seat in (seat for seat in seats._free if seat.shape == shape):
            for tensor, fixed in zip(tensors, seat.tensors, strict=True):
                tensor.data = fixed
        return take(lane, shape, tensors, task)

    monkeypatch.setattr(check, "_rerun_fault", lambda _: None)
    monkeypatch.setattr(seats, "take", without_copying)
    status, rows = verdicts()
    assert status == 1
    assert "the difference is above" in rows["mlp captured"]
