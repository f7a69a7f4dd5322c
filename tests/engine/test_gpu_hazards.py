"""What goes wrong only on a GPU, as far as a CPU can show it: memory, CUDA graphs and cuDNN's settings."""

import gc
import weakref
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from building import everything, make_spec, records, trained
from torch import nn

from cltune.engine import fit
from cltune.engine.devices import configured
from cltune.engine.fast import capture, recorder
from cltune.engine.fast.stack import stack
from cltune.engine.update.step import Step
from cltune.methods.batch import Batch
from cltune.methods.regularising.sensitivity import importance
from cltune.models.network import Net, Network
from cltune.models.resizing import Resize
from cltune.models.vision import VisionBackbone
from cltune.support.notices import notice

CUDA = torch.device("cuda:0")


@pytest.fixture(autouse=True)
def fresh_notices():
    notice.cache_clear()


def test_a_stack_is_freed_before_the_next_is_built_without_waiting_for_the_collector(monkeypatch):
    built, alive = [], []

    class Hungry(Step):
        def __init__(self, runs, phases):
            alive.append(sum(step() is not None for step in built))
            built.append(weakref.ref(self))
            super().__init__(runs, phases)

        def __call__(self, *arguments):
            if len(self._runs) > 2:
                raise torch.OutOfMemoryError("no room")
            super().__call__(*arguments)

    monkeypatch.setattr(fit, "Step", Hungry)
    monkeypatch.setattr(gc, "collect", lambda: 0)
    gc.disable()
    try:
        runs = trained(*(make_spec(seed=seed).stopped_after(1) for seed in range(8)), stack=8)
    finally:
        gc.enable()
    assert {run.largest_stack for run in runs} == {2}
    assert alive == [0] * 7


def test_lanes_change_no_number():
    specs = [make_spec({"train.ema": 0.9, "train.eval_every": 5}, seed) for seed in range(5)]
    for beside, alone in zip(trained(*specs, lanes=3), trained(*specs), strict=True):
        assert torch.equal(everything(beside), everything(alone))
        assert beside.evaluations == alone.evaluations


def test_a_run_that_fits_only_uncaptured_trains_so(monkeypatch):
    (expected,) = trained(make_spec())
    monkeypatch.setattr(capture.Captured, "_copies", Mock(side_effect=torch.OutOfMemoryError))
    torch.testing.assert_close(everything(trained(make_spec(), capture=True)[0]), everything(expected))


def test_capture_can_be_switched_off(monkeypatch):
    monkeypatch.setattr(recorder, "Captured", Mock(side_effect=AssertionError("captured")))
    assert records(make_spec(), capture=True)[0].status == "failed"
    monkeypatch.setenv("CLTUNE_CAPTURE", "off")
    assert records(make_spec(), capture=True)[0].status == "complete"


class Graphs:
    """Stands in for CUDA's graphs. During a capture, an update gives `recording` what a replay is to do."""

    def __init__(self, monkeypatch, fault):
        self.fault, self.made, self.recording = fault, [], None
        monkeypatch.setattr(capture, "_on_a_gpu", lambda _: True)
        for name in ("current_stream", "get_sync_debug_mode", "set_sync_debug_mode"):
            monkeypatch.setattr(torch.cuda, name, Mock())
        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "graph", self.graph)

    @contextmanager
    def graph(self, graph, stream):
        self.made.append(weakref.ref(graph))
        graph.calls = self.recording = []
        yield
        self.recording = None
        if self.fault == "raises":
            raise RuntimeError("operation not permitted when stream is capturing")


class Graph:
    def replay(self):
        for call in self.calls:
            call()


@pytest.mark.parametrize("fault", [None, "raises", "differs"])
def test_no_plain_update_runs_beside_a_graph_and_a_bad_one_is_dropped(fault, monkeypatch, caplog):
    cuda, total, beside = Graphs(monkeypatch, fault), torch.zeros(1), []

    def update():
        if cuda.recording is not None:  # a real capture runs nothing either
            cuda.recording.append(lambda: total.add_(2 if fault == "differs" else 1))
        else:
            beside.append(sum(graph() is not None for graph in cuda.made))
            total.add_(1)

    captured = capture.Captured(update, [total], 1)
    for _ in range(5):
        captured()
    assert total.item() == 5
    assert beside == [0] * (5 if fault else 2)
    assert ("runs uncaptured" in caplog.text) == bool(fault)


def test_cudnn_is_deterministic_during_a_run_only(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(cudnn, "benchmark", True)
    with configured(CUDA, "float32", 1):
        assert (cudnn.deterministic, cudnn.benchmark) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


def test_a_network_that_enlarges_its_input_gets_few_examples_at_once():
    """The first layer of a ViT on 8×8 digits, whose stored size would allow 131,072 on a GPU."""
    backbone = VisionBackbone(nn.Conv2d(3, 768, 16, 16), Resize((224, 224)), None, channels_last=False)
    assert Network(backbone, (1, 8, 8), 2).rows_at_once(CUDA) == 2**27 // (768 * 14 * 14)


def test_evaluation_and_a_methods_own_passes_keep_to_the_networks_limit(monkeypatch):
    spec, sizes, features = make_spec({"method.name": "icarl"}), [], Network.features
    (expected,) = records(spec)
    monkeypatch.setattr(Network, "rows_at_once", lambda *_: 7)
    monkeypatch.setattr(Network, "features", lambda self, x: sizes.append(len(x)) or features(self, x))
    assert records(spec)[0].test == expected.test
    assert max(sizes) == 7


@pytest.mark.parametrize("room", [9, 0])
def test_evaluation_halves_its_batch_until_it_fits(room, monkeypatch):
    (expected,), features = records(make_spec()), Network.features

    def cramped(self, x):
        if not self.training and len(x) > room:
            raise torch.OutOfMemoryError("no room")
        return features(self, x)

    monkeypatch.setattr(Network, "features", cramped)
    assert records(make_spec())[0].test == (expected.test if room else [])


def test_importance_counts_no_example_twice_when_memory_runs_out():
    network, x = Network(nn.Linear(3, 4), (3,), 2).double(), torch.rand(5, 3).double()
    net, batches = Net(network, *network.tensors()), [Batch(x, torch.zeros(5).long(), {"new": 5})]

    def cramped(gradients):
        if gradients.shape == (5, 2, 2, 4):  # the head's, after the backbone's have been added
            raise torch.OutOfMemoryError("no room")
        return gradients.square()

    found, expected = (importance(net, batches, lambda z, _: z, size) for size in (cramped, torch.square))
    torch.testing.assert_close(found, expected)


def test_mir_with_batch_norm_stacks_in_bfloat16(caplog):
    settings = {"method.name": "mir", "model.name": "resnet", "model.depth": 8, "model.width": 2}
    settings |= {"train.precision": "bf16", "data.per_class": 4, "data.tasks": 2}
    runs = trained(*(make_spec(settings, seed) for seed in (0, 1)), stack=2)
    assert ([run.largest_stack for run in runs], caplog.text) == ([2, 2], "")


def test_a_stack_in_bfloat16_computes_in_it_as_a_run_alone_does():
    layers = [nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3)]
    network, seen = Network(nn.Sequential(*layers), (1, 2, 2), 2), []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    tensors = stack([dict(enumerate(network.tensors())) for _ in range(2)])
    logits = torch.vmap(lambda own, x: Net(network, own[0], own[1], training=True, bf16=True)(x))
    assert logits(tensors, torch.rand(2, 4, 1, 2, 2)).dtype == torch.float32
    assert seen == [torch.bfloat16] * 4
