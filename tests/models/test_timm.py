import sys

import pytest
import timm
import torch
import torch.nn.functional as F
from building import make_spec, records
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torchvision import models
from torchvision.transforms.functional import normalize

from cltune.errors import OptionError
from cltune.models.from_timm import timm_model

SHAPE = (3, 32, 32)
ARCH = "resnet18.a1_in1k"


def test_published_weights_give_the_features_that_torchvision_computes_from_them():
    try:
        weights = load_file(hf_hub_download(f"timm/{ARCH}", "model.safetensors"))
    except OSError:
        pytest.skip("needs the Hugging Face hub")
    reference, x = models.resnet18().eval(), torch.rand(2, 1, 64, 64)
    reference.load_state_dict(weights)
    reference.fc = torch.nn.Identity()
    expected = reference(normalize(x.expand(-1, 3, -1, -1), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    net = timm_model((1, 64, 64), f"timm/{ARCH}", pretrained=True).eval()
    torch.testing.assert_close(net(x), expected)
    assert net.normalizes_input


def test_a_transformer_gets_its_own_size_and_normalisation(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda arch, **given: create(arch, depth=1, num_classes=0))
    net, x = (
        timm_model(SHAPE, "vit_tiny_patch16_224.augreg_in21k", pretrained=True).eval(),
        torch.rand(2, *SHAPE),
    )
    torch.testing.assert_close(net(x), net.net(F.interpolate(x, 224, mode="bilinear") * 2 - 1))


@pytest.mark.slow
def test_it_trains_to_the_same_scores_stacked_and_alone():
    settings = {"model.name": "timm", "model.arch": "test_resnet", "data.size": 40, "data.per_class": 4}
    specs = [make_spec(settings | {"data.tasks": 2, "train.lr": 0.001}, seed=seed) for seed in (0, 1)]
    alone, stacked = records(*specs), records(*specs, stack=2)
    assert [record.status for record in alone] == ["complete"] * 2
    assert [record.test for record in alone] == [record.test for record in stacked]
    assert stacked[0].environment["stack"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SHAPE, "resnet19"), "model.arch: .* Did you mean 'resnet1"),
        ((SHAPE, "resnet18.a9", True), "model.arch: timm has no model"),
        ((SHAPE, "resnet18", True), "model.arch: name the weights too, as in 'resnet18.a1_in1k'"),
        ((SHAPE, "hf-hub:someone/model", True), "model.arch: timm has no model"),
        (((784,), "resnet18"), "needs images"),
    ],
)
def test_what_cannot_be_built_is_explained(arguments, message):
    with pytest.raises(OptionError, match=message):
        timm_model(*arguments)


def test_a_failed_download_and_a_missing_package_are_explained(monkeypatch):
    def unreachable(*_, **__):
        raise OSError("no network")

    monkeypatch.setattr(timm, "create_model", unreachable)
    with pytest.raises(OptionError, match=r"model\.pretrained: .*no network"):
        timm_model(SHAPE, ARCH, pretrained=True)
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(OptionError, match="pip install timm"):
        timm_model(SHAPE, ARCH)
