import numpy as np
import pytest
import timm
import torch
from building import make_spec, records
from PIL import Image

from cltune.data.features import FrozenBackbone
from cltune.data.resident import load_benchmark, resident_inputs
from cltune.data.sources.standard import digits
from cltune.errors import OptionError
from cltune.metrics import faa

BACKBONE = """
import torch

def net(input_shape):
    layer = torch.nn.Linear(int(torch.tensor(input_shape).prod()), 40)
    layer.bias.data += float(open(__file__ + ".bias").read())
    return torch.nn.Sequential(torch.nn.Flatten(), layer, torch.nn.Dropout(), torch.nn.ReLU())
"""
CPU = torch.device("cpu")


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "frozen.py").write_text(BACKBONE.replace("__file__", repr(str(tmp_path / "frozen"))))
    (tmp_path / "frozen.bias").write_text("0")
    resident_inputs.cache_clear()
    return {"data.features": f"{tmp_path / 'frozen.py'}:net", "model.name": "linear"}


@pytest.fixture
def passes(monkeypatch):
    """The number of examples in each piece that was computed."""
    made, rows = [], FrozenBackbone._rows
    monkeypatch.setattr(
        FrozenBackbone, "_rows", lambda self, x, device: made.append(len(x)) or rows(self, x, device)
    )
    return made


def test_the_backbone_runs_once_and_the_runs_are_stacked_heads(own, passes):
    specs = [make_spec(own | {"train.epochs": 5, "train.lr": 0.5}, seed) for seed in (0, 1)]
    assert not passes
    done = records(*specs, stack=2)
    assert [record.environment["stack"] for record in done] == [2, 2] and faa(done[0].test) > 30
    assert sum(passes) == 1797
    load_benchmark.cache_clear()
    assert records(*specs, stack=2)[0].test == done[0].test
    assert sum(passes) == 1797


def test_an_interrupted_pass_goes_on(own, passes, tmp_path):
    frozen = load_benchmark(make_spec(own).data).frozen
    whole = frozen.encoded(CPU)
    min((tmp_path / "cache").glob("*.json")).unlink()
    assert all(map(np.array_equal, frozen.encoded(CPU), whole))
    assert len(passes) == 4  # three pieces, and one of them again


def test_other_weights_data_or_preprocessing_are_other_features_and_other_runs(own, tmp_path):
    changes = [{}, {"data.features_size": 12}, {"data.features_precision": "bf16"}, {"data.test": 0.3}]
    specs = [make_spec(own | change) for change in changes]
    found = [load_benchmark(spec.data).frozen.encoded(CPU)[0] for spec in specs]
    (tmp_path / "frozen.bias").write_text("1")
    load_benchmark.cache_clear()
    specs.append(make_spec(own))
    found.append(load_benchmark(specs[-1].data).frozen.encoded(CPU)[0])
    assert len({spec.key for spec in specs}) == len({x.tobytes() for x in found}) == 5


@pytest.mark.slow
def test_published_weights_give_timms_features_of_pillows_images(tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    try:
        net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except OSError:
        pytest.skip("needs the Hugging Face hub")
    settings = {"data.features": "timm/resnet18.a1_in1k", "data.features_size": 32, "model.name": "linear"}
    spec = make_spec(settings | {"method.name": "ridge", "data.per_class": 100})
    images = [Image.fromarray(x[0]).resize((32, 32), Image.Resampling.BICUBIC) for x in digits().x_test[:4]]
    x = torch.tensor(np.stack(images)).clamp(0, 1)[:, None]
    mean, std = (torch.tensor(net.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    ours = resident_inputs(load_benchmark(spec.data), CPU)[1][:4]
    torch.testing.assert_close(ours, net((x - mean) / std), rtol=1e-3, atol=1e-3)
    assert faa(records(spec)[0].test) > 85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data.features": "timm/resnet18"}, "data.features: name the weights too"),
        ({"data.features": "someone/model"}, 'data.features: must be "timm/NAME"'),
        ({"data.features": "missing.py:net"}, "data.features: .*missing.py"),
        ({"data.augment": True}, "data.augment: cannot go with data.features"),
        ({"model.name": "resnet"}, "resnet needs images"),
    ],
)
def test_refusals(own, settings, message):
    with pytest.raises(OptionError, match=message):
        make_spec(own | settings)
