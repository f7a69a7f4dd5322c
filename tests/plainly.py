"""What a plain torch loop needs to repeat a run: its initial network, and the batches that it was given."""

from collections import defaultdict

import pytest
import torch
from building import make_spec, trained

from cltune.engine.fast.stack import tree_map
from cltune.engine.fast.traits import build_network
from cltune.engine.update import objective
from cltune.engine.update.step import Step


class Repeat:
    """batches: by task, each with the weighting's draws as `drawn`."""

    def __init__(self, settings):
        self.spec, self.batches = make_spec(settings), defaultdict(list)
        update = Step.__call__

        def recording(step, inputs, parts, groups):
            batch = objective._batch(tree_map(torch.clone, inputs), parts)
            batch.drawn = inputs["weighting noise"].clone() if "weighting noise" in inputs else None
            self.batches[step._first.state.task.index].append(batch)
            update(step, inputs, parts, groups)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Step, "__call__", recording)
            patch.setattr("cltune.engine.tasks.phase_flops", lambda *_: None)  # which makes a further update
            (self.run,) = trained(self.spec, capture=False)
        self.lr, self.heads = self.spec.train.lr, self.run.data.sequence.heads
        self.model = self.fresh()

    def fresh(self):
        return build_network(
            self.spec.model, (1, 8, 8), 10, self.spec.seed, self.spec.method.build()
        ).double()

    def examples(self, task=None, rows=None, split="train"):
        table = getattr(self.run.data.sequence, split)
        rows = table.rows(task, task) if rows is None else rows
        return self.run.data.inputs(table, rows), torch.tensor(table.label[rows]), rows

    @property
    def trainable(self):
        return [p for p in self.model.parameters() if p.requires_grad]

    def vector(self):
        return torch.cat([p.flatten() for p in self.trainable])

    def gradient(self, loss):
        found = torch.autograd.grad(loss, self.trainable, retain_graph=True, materialize_grads=True)
        return torch.cat([g.flatten() for g in found]).detach()

    def descend(self, gradient):
        torch.nn.utils.vector_to_parameters(self.vector().detach() - self.lr * gradient, self.trainable)

    def check(self, predict=None, tolerance=1e-9):
        """The weights, and the accuracy that `predict` gives on each task."""
        ours = self.run.state.params | self.run.state.buffers
        for name, value in self.model.state_dict().items():
            torch.testing.assert_close(ours[name], value, rtol=tolerance, atol=tolerance)
        self.model.eval()
        for task, accuracy in enumerate(self.run.history[-1]["None"]["accuracies"][1]):
            x, y, _ = self.examples(task, split="test")
            scores = predict(x) if predict else self.model(x)[0]
            assert accuracy == pytest.approx(100 * (scores.argmax(1) == y).double().mean().item())
