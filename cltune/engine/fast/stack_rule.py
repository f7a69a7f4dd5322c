"""How many runs of a network to stack, and how many stacks to give a GPU at once."""

from functools import lru_cache
from math import ceil, inf, prod
from typing import NamedTuple

import torch
from torch import Tensor

from cltune.data.resident import load_benchmark
from cltune.engine.devices import seeded
from cltune.engine.fast.capture import may_be_captured
from cltune.engine.fast.stack import leaves, lift, stack, tree_map
from cltune.engine.fast.traits import CPU, build_network, traits_of
from cltune.engine.job import Capture, Job
from cltune.models.dropout import KeyedDropout
from cltune.models.network import Net, Network, Tensors
from cltune.spec import Component, RunSpec
from cltune.support.notices import first_line, notice


class _Saving(NamedTuple):
    """The seconds saved by each call and by each parameter in it, and those that a job must save in all."""

    call: float
    parameter: float
    least: float


# As measured on one core. They are constants, so that the same job is always trained the same way.
_RECORDING, _COMPILING = _Saving(3e-4, 1e-9, 0.4), _Saving(2e-4, 3e-10, 10.0)
_BATCHES_A_RECORDING = 100  # that repay the tracing, which a task may need for itself
_BATCHES_OF_A_LONG_RUN = 4000
# The tests compare these stacked and alone, so they need no probe.
_KNOWN_TO_STACK = ("linear", "mlp", "resnet", "slim-resnet18", "zenke")
# These treat each example by itself, and the methods' losses on new examples are means of `Batch.losses`.
_MODELS_THAT_PAD = ("linear", "mlp")
METHODS_THAT_PAD = (
    *("finetune", "finetune-head", "joint", "scratch", "ewc", "l2", "si", "mas"),
    *("er", "mir", "rar", "der", "derpp", "er-ace", "a-gem", "gdumb"),
    *("packnet", "wsn", "hnet", "hnet-random", "h-embedding"),
)


def stack_size(spec: RunSpec, input_shape: tuple[int, ...], device: str, asked: int | None) -> int:
    """How many runs to stack, by a fixed rule and never by timing, so that a rerun repeats exactly."""
    traits = traits_of(spec.model, input_shape)
    if asked:
        size = asked
    elif getattr(spec.method.factory, "runs_alone", False):
        size = 1
    elif device == "cpu":
        # A plain call costs as much as a hundred small runs' arithmetic. A recorded one is cheap, so long
        # runs are better spread over the workers.
        most = 32 if _batches(spec) >= _BATCHES_OF_A_LONG_RUN else 256
        size = min(most, 2**20 // traits.parameters) if traits.small else 1
    else:
        size = 64 if traits.small else 1
    if (
        size > 1
        and spec.model.name not in _KNOWN_TO_STACK
        and (reason := why_unstackable(spec.model, input_shape))
    ):
        notice(f"The model {spec.model.name} trains one run at a time: {reason}")
        return 1
    return size


def capture_for(job: Job, device: str) -> Capture:
    """A GPU's updates are always recorded. A CPU's are, and are then compiled, if that repays its cost."""
    if device != "cpu":
        return Capture.RECORDED
    spec = job.trainings[0].spec
    traits, batches = traits_of(spec.model, load_benchmark(spec.data).input_shape), _batches(spec)
    if not traits.small or batches < _BATCHES_A_RECORDING * spec.tasks:
        return Capture.NEVER
    calls, values = ceil(len(job.trainings) / job.stack), len(job.trainings) * traits.parameters

    def repays(saving: _Saving) -> bool:
        return batches * (calls * saving.call + values * saving.parameter) >= saving.least

    if repays(_COMPILING):
        return Capture.COMPILED
    return Capture.RECORDED if repays(_RECORDING) else Capture.NEVER


def _batches(spec: RunSpec) -> float:
    """About how many a run has in all."""
    benchmark, train = load_benchmark(spec.data), spec.train
    examples = min(len(benchmark.y_train), (spec.split.per_class or inf) * len(benchmark.classes))
    passes = spec.tasks / (1 if spec.split.permute else spec.split.tasks)
    return train.steps * spec.tasks if train.steps else train.epochs * passes * examples / train.batch_size


def may_be_padded(spec: RunSpec) -> bool:
    """Whether a short batch may be filled up with examples that do not count, to stack with longer ones."""
    own = spec.model.plugin is None and spec.method.plugin is None
    return own and spec.model.name in _MODELS_THAT_PAD and spec.method.name in METHODS_THAT_PAD


def lane_count(spec: RunSpec, input_shape: tuple[int, ...], device: str) -> int:
    """How many stacks a GPU takes. An uncaptured step keeps the host busy, and a large one fills the GPU."""
    traits = traits_of(spec.model, input_shape)
    suited = _is_brief(spec, input_shape) and may_be_captured(spec, traits) and not traits.small
    return 8 if device.startswith("cuda") and suited else 1


def keeps_recordings(spec: RunSpec, input_shape: tuple[int, ...]) -> bool:
    """Whether they outlast their phase. A large step's hold too much memory, and a plug-in's may go stale."""
    return _is_brief(spec, input_shape) and not (spec.method.plugin or spec.weighting.plugin)


def _is_brief(spec: RunSpec, input_shape: tuple[int, ...]) -> bool:
    """Whether the network is one of cltune's own, and its step too small to fill a GPU."""
    parameters, inputs = traits_of(spec.model, input_shape).parameters, prod(input_shape)
    return (
        spec.model.name in _KNOWN_TO_STACK and parameters < 2**24 and inputs * spec.train.batch_size <= 2**18
    )


@lru_cache
def why_unstackable(model: Component, input_shape: tuple[int, ...]) -> str | None:
    """The reason, if two runs' outputs, gradients or buffers differ between stacked and alone."""
    networks = [build_network(model, input_shape, 2, seed).double() for seed in (0, 1)]
    with seeded(CPU, "probe"):
        runs = [
            dict(zip(("params", "buffers"), network.tensors(), strict=True))
            | {"x": torch.rand(4, *input_shape).double(), "key": torch.tensor(seed)}
            for seed, network in enumerate(networks)
        ]
        try:
            stacked = _one_pass(networks[0], runs)
            alone = stack([_one_pass(network, [run]) for network, run in zip(networks, runs, strict=True)])
        except Exception as error:
            return f"it cannot be stacked ({first_line(error)})."
    if all(torch.allclose(a, b, atol=1e-7) for a, b in zip(leaves(stacked), leaves(alone), strict=True)):
        return None
    return "stacking changes its results."


def _one_pass(network: Network, runs: list[dict[str, Tensors | Tensor]]) -> dict[str, Tensors | Tensor]:
    def logits(run: dict) -> Tensor:
        return Net(network, run["params"], run["buffers"], True, KeyedDropout(run["key"]))(run["x"])

    joined = stack(runs)
    params = tree_map(Tensor.requires_grad_, joined["params"])
    outputs = lift(logits, len(runs))(joined)
    gradients = torch.autograd.grad(outputs.square().sum(), list(params.values()), materialize_grads=True)
    return {
        "outputs": outputs,
        "gradients": dict(zip(params, gradients, strict=True)),
        "buffers": joined["buffers"],
    }
