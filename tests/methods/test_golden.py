"""Against the outputs of other implementations."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from cltune import metrics
from cltune.methods import Batch, Net, State, Task
from cltune.methods.per_task.guidance import fit_embedding, target_distances
from cltune.methods.regularising.distill import LwF
from cltune.methods.regularising.penalty import EWC
from cltune.methods.regularising.sensitivity import fisher_diagonal
from cltune.models.hypernetwork import Hypernetwork
from cltune.models.network import Network


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def close(actual, expected, rtol=1e-8):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-10)


def test_metrics(golden):
    for case in golden["metrics"]:
        R, expected = case["inputs"]["accuracy"], case["derived"] | case["reference"]
        for name in ("faa", "aaa", "wca", "bwt", "forgetting"):
            close(getattr(metrics, name)(R), expected[name])
        close(metrics.fwt(R, case["inputs"]["scratch_accuracy"]), expected["fwt"])


def test_h_score(golden):
    for case in golden["hscore"]:
        close(metrics.h_score(**case["inputs"]), case["reference"]["hscore"])


def test_fit_of_the_embedding(golden):
    for case in golden["distance_targets"]:
        given, expected = case["inputs"], case["reference"]
        distances = target_distances(np.array(given["hscores"]), given["mode"])
        close(distances, expected["targets"])
        old, start = np.array(given["previous_embeddings"]), np.array(given["initial_embedding"])
        embedding, gamma = fit_embedding(old, distances, start, steps=20)
        close(embedding, expected["embedding_after_20_steps"])
        close(gamma, expected["gamma_after_20_steps"])


def as_params(theta):
    chunks, *layers, weight, bias = map(tensor, theta)
    hidden = dict(zip(("hidden.0.weight", "hidden.0.bias"), layers, strict=False))
    return {"chunks": chunks} | hidden | {"output": torch.cat([weight.T, bias[None]])}


def test_hypernet_regulariser(golden):
    for case in golden["hypernet_regulariser"]:
        given, expected = case["inputs"], case["reference"]
        shapes = dict(
            zip(("w", "b", "head.weight", "head.bias"), map(tuple, given["target_shapes"]), strict=True)
        )
        net = Hypernetwork(shapes, given["chunk_size"], tuple(given["hidden"]), "relu")
        old, now, step = (as_params(given[name]) for name in ("theta_old", "theta", "delta_theta"))
        embeddings = tensor(given["task_embeddings"])
        for embedding, flat in zip(embeddings, expected["outputs_flat"], strict=False):
            close(torch.cat([w.flatten() for w in net.generate(now, embedding).values()]), flat)
        close(net.encode(now, embeddings[2:]).flatten(), np.ravel(expected["encoder_output_third_task"]))
        ahead = {name: value + step[name] for name, value in now.items()}
        for name, heads in (
            ("all_outputs", None),
            ("own_head", [slice(a, b + 1) for a, b in given["head_rows"]]),
        ):
            anchor = net.anchor(old, embeddings[:2], heads)
            close(net.drift(now, anchor), expected[f"reg_{name}"])
            close(net.drift(ahead, anchor), expected[f"reg_{name}_lookahead"])
        gradient = torch.func.grad(net.drift)(now, net.anchor(old, embeddings[:2], None))
        for name, value in as_params(expected["grad_reg_all_outputs"]).items():
            close(gradient[name], value)


def linear(values):
    return {"head.weight": tensor(values["weight"]), "head.bias": tensor(values["bias"])}


def flat(tensors):
    return torch.cat([value.flatten() for value in tensors.values()])


def test_fisher_and_penalty(golden):
    network = Network(nn.Identity(), (4,), 3)
    for case in golden["ewc"]:
        expected = case.get("derived", case["reference"])
        for online in (False, True):
            method, kept = EWC(online=online), {}
            for task, wanted in zip(case["inputs"]["tasks"], expected["fisher"], strict=True):
                batch = Batch(tensor(task["x"]), torch.tensor(task["y"]), {})
                fisher = fisher_diagonal(
                    Net(network, linear(task), {}), [batch], slice(None), "empirical" in case["name"]
                )
                close(flat(fisher), flat(linear(wanted)))
                kept = method.consolidated(kept, flat(fisher), flat(linear(task)))
            state = State(linear(case["inputs"]["current"]), {}, kept, {}, None, None)
            state = replace(state, task=Task(2, True, "class", ("new", "penalty"), ()))
            if (name := "penalty_online" if online else "penalty_per_task") in expected:
                close(method.penalty(state)["penalty"], expected[name], case.get("rtol", 1e-8))


@pytest.mark.parametrize("case", range(3))
def test_distillation(golden, case):
    given = golden["lwf"][case]["inputs"]
    student, teacher = (
        tensor(given[name])[:, given["old_units"]] for name in ("student_logits", "teacher_logits")
    )
    close(LwF(given["temperature"]).divergence(student, teacher), golden["lwf"][case]["reference"]["kl"])
