"""The hooks' edges: mistakes, and the memory's bookkeeping."""

import pytest
import torch
from building import everything, make_spec, records, trained
from plainly import Repeat

from cltune.errors import OptionError

HEADER = """
from dataclasses import dataclass
import torch
from cltune.methods import *
from cltune.methods.replaying.replay import DER
from cltune.weighting import Weighting
"""


@pytest.fixture
def plugin(tmp_path):
    def write(body, base="Method", kind="method"):
        path = tmp_path / f"mine{len(list(tmp_path.iterdir()))}.py"
        lines = "\n".join(f"    {line}" for line in body.splitlines())
        path.write_text(f"{HEADER}\n@dataclass(frozen=True)\nclass Mine({base}):\n{lines}\n")
        return {f"{kind}.name": f"{path}:Mine"}

    return write


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def after_step(self, update, state): return {'x': update.change}", "`running` has no tensor"),
        ("def after_step(self, update, state): pass", "`after_step` must return a dict"),
        ("def combine(self, gradients, state): return gradients", "`combine` must return one vector"),
        ("def predict(self, net, x, state): return net(x).argmax(1)", "a score for each example and output"),
        ("def learn(self, run, task): yield Phase(rows=torch.tensor([199]))", "from the tasks so far"),
        ("def learn(self, run, task): yield run.set_memory(torch.tensor([0.5]))", "from the tasks so far"),
        ("def learn(self, run, task): yield Phase(rows=run.memory_rows())", "`rows` are empty"),
    ],
)
def test_a_mistake_fails_the_run_with_its_cause(plugin, body, message):
    (record,) = records(make_spec(plugin(body)))
    assert record.status == "failed" and message in record.error


def test_references_need_combine(plugin):
    with pytest.raises(OptionError, match="do nothing without `combine`"):
        make_spec(plugin("def references(self, task): return ('old',)"))


def test_an_option_may_have_the_name_of_a_hook(plugin):
    (own,) = trained(make_spec(plugin("references: int = 3")))
    assert torch.equal(everything(own), everything(trained(make_spec({"method.name": "finetune"}))[0]))


@pytest.mark.parametrize("body", ["def predict(self, x): ...", "def after_step(self): ..."])
def test_a_hook_with_other_arguments_is_refused(plugin, body):
    with pytest.raises(OptionError, match=r"method\.name: .* must take \(self, "):
        make_spec(plugin(body))


@pytest.mark.parametrize("argument", ["tasks", "flip", "scale", "features"])
def test_a_data_plug_in_cannot_have_an_argument_named_like_a_key_of_cltune(argument, tmp_path):
    (tmp_path / "data.py").write_text(f"def mine({argument}=4): ...")
    with pytest.raises(OptionError, match=f"would never get its '{argument}'"):
        make_spec({"data.name": f"{tmp_path / 'data.py'}:mine"})


def test_rows_name_the_examples_of_every_part():
    r = Repeat({"method.name": "derpp"})
    for batch in r.batches[2]:
        for part in map(batch.part, batch.parts):
            x, y, _ = r.examples(rows=part.rows.numpy())
            assert torch.equal(part.x, x) and torch.equal(part.y, y)
            assert part.tasks.tolist() == [(label >= 4) + (label >= 7) for label in y.tolist()]


def test_remembered_logits_follow_their_examples_into_a_new_memory():
    (run,) = trained(make_spec({"method.name": "der"}))
    rows, logits = run.memory_rows(), run.logits.clone()
    run.set_memory(rows[[4, 2]])
    assert torch.equal(run.logits[1:3], logits[[5, 3]]) and run.logits.shape == logits.shape


def test_a_memory_that_was_cut_fills_up_again(plugin):
    body = "def learn(self, run, task):\n  run.set_memory(run.memory_rows()[:5])\n"
    body += "  yield Phase(replay=Replay(30))"
    (run,) = trained(make_spec(plugin(body)))
    assert len(set(run.memory.rows)) == 30


def test_views_are_augmented_each_by_itself(plugin):
    r = Repeat(plugin("def learn(self, run, task): yield Phase(views=2)") | {"data.augment": True})
    copies = [torch.cat(parts) for parts in zip(*((b.x, *b.views) for b in r.batches[0]), strict=True)]
    assert len({copy.numpy().tobytes() for copy in copies}) == 3


def test_a_weightings_state_goes_on_through_the_phases_of_a_task(plugin):
    counting = plugin(
        "def start_running(self, seen): return {'n': torch.zeros_like(seen.s)}\n"
        "def after_step(self, seen): return {'n': seen.running['n'] + 1}",
        "Weighting",
        "weighting",
    )
    twice = plugin("def learn(self, run, task):\n  for _ in 'ab': yield from super().learn(run, task)", "DER")
    (run,) = trained(make_spec(counting | twice))
    assert run.weighted["running"]["n"].tolist() == [run.trace.steps] * 2 == [30, 30]


def test_given_statistics_normalise_each_channel():
    raw, scaled = (Repeat({"data.normalize": value}) for value in (False, [[0.5], [0.25]]))
    torch.testing.assert_close(scaled.batches[0][0].x, (raw.batches[0][0].x - 0.5) / 0.25)
    with pytest.raises(OptionError, match="each of 1 channel"):
        make_spec({"data.normalize": [[0.5, 0.5], [1, 1]]})
