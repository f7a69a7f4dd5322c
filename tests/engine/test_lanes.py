"""How full a GPU's lanes are, and how often a step is captured, counted on the stand-in device."""

from collections import Counter

import pytest
import torch
from building import everything, make_spec, trained
from second_device import second_device

from cltune.engine import fit
from cltune.engine.fast import capture
from cltune.engine.runner import train
from cltune.workers.jobs import pack

# The digits' classes differ in size, so each order has tasks of other lengths.
RESNET = {"model.name": "resnet", "model.depth": 8, "model.width": 4, "data.tasks": 3, "data.per_class": 1000}
RESNET |= {"data.validation": 0.4, "train.batch_size": 16, "method.replay_size": 2}
TUNING = [({"lambda.replay": weight}, 0, order) for weight in (0.25, 1, 4, 16) for order in (0, 1)]
DRAWS = [({}, draw, draw) for draw in range(8)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "widths"), [(TUNING, [2, 8, 8]), (DRAWS, [8, 8, 8])], ids=["tuning", "draws"]
)
def test_every_training_that_is_due_has_a_lane_which_captures_each_shape_once(runs, widths, monkeypatch):
    """In tuning, the runs of one order share their first task."""
    specs = [make_spec(RESNET | changes, seed, order) for changes, seed, order in runs]
    lanes, captures, side_by_side = [], Counter(), fit.side_by_side

    def counted_lanes(device, works):
        lanes.append(len(works))
        side_by_side(device, works)

    def counted_capture(update):
        """Like a graph, it goes on working on the memory that it was captured on."""
        captures[len(lanes)] += 1
        return lambda: update()

    monkeypatch.setattr(fit, "side_by_side", counted_lanes)
    monkeypatch.setattr(capture, "_on_a_gpu", lambda _: True)
    monkeypatch.setattr(capture, "_cuda_graph", counted_capture)
    (job,) = pack(specs, "cuda:0")
    with second_device():
        together = train(job, "meta")
        last = everything(together[-1])
    assert len({run.data.sequence.train.starts for run in together}) > 1
    assert lanes == widths
    assert list(captures.values()) == widths[:2]  # without replay, and with it
    (alone,) = trained(together[-1].spec, capture=False)
    torch.testing.assert_close(last, everything(alone), rtol=1e-3, atol=1e-3)
