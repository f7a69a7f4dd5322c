import sys

import pytest
import timm
import torch
from building import make_spec, records
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torchvision import models
from torchvision.transforms.functional import center_crop, normalize, to_tensor

from cltune.config.settings import Reader
from cltune.data.features import with_features
from cltune.data.sources.standard import digits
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
    net = timm_model((1, 64, 64), f"timm/{ARCH}", pretrained=True, size=64).eval()
    torch.testing.assert_close(net(x), expected)
    assert net.normalizes_input


@pytest.fixture
def weightless(monkeypatch):
    """timm's configurations around a network that returns its input."""

    def create(arch, **given):
        net = torch.nn.Identity()
        net.pretrained_cfg, net.given = timm.get_pretrained_cfg(arch).to_dict(), given
        return net

    monkeypatch.setattr(timm, "create_model", create)


@pytest.mark.parametrize("shape", [(32, 32), (40, 61), (330, 280)])
@pytest.mark.parametrize(
    "arch",
    [ARCH, "resnet50.tv2_in1k", "vit_tiny_patch16_224.augreg_in21k", "convnext_tiny.in12k_ft_in1k_384"],
)
def test_a_pretrained_model_gets_what_timms_own_transform_gives(weightless, arch, shape):
    coarse = torch.randint(256, (8, 8, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    image = Image.fromarray(coarse.numpy() // 2 + 64).resize(shape, Image.Resampling.NEAREST)
    config, x = timm.get_pretrained_cfg(arch).to_dict(), to_tensor(image)[None]
    for normalized in (None, False):
        keys = timm.data.resolve_data_config(pretrained_cfg=config)
        keys |= {} if normalized is None else {"mean": (0, 0, 0), "std": (1, 1, 1)}
        net = timm_model(x.shape[1:], arch, pretrained=True, normalize=normalized)
        grey_level = 1 / 255 / min(keys["std"])  # Pillow rounds to bytes after each axis
        expected = timm.data.create_transform(**keys)(image)
        torch.testing.assert_close(net(x)[0], expected, rtol=0, atol=1.2 * grey_level)
        assert net.normalizes_input == (normalized is None)


def test_a_given_size_keeps_the_whole_square_and_reaches_a_transformer(weightless):
    net = timm_model(SHAPE, "vit_tiny_patch16_224.augreg_in21k", pretrained=True, size=32, normalize=False)
    assert torch.equal(net(x := torch.rand(2, *SHAPE)), x) and net.net.given["img_size"] == 32


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 40])
def test_features_are_the_models_own_after_one_resize(weightless, size, tmp_path, monkeypatch):
    monkeypatch.setenv("CLTUNE_CACHE", str(tmp_path))
    arch, data = "test_vit.r160_in1k", digits()
    settings = {"data.features": f"timm/{arch}", "data.features_size": size, "data.features_normalize": False}
    source = Reader(tmp_path).configure({"data.name": "digits", "method.name": "er"} | settings).spec.data
    found = next(with_features(data, source.features).frozen._rows(data.x_test[:1], torch.device("cpu")))
    whole, kept = (size, size) if size else (int(160 / 0.95), 160)
    large = Image.fromarray(data.x_test[0, 0]).resize((whole, whole), Image.Resampling.BICUBIC)
    expected = center_crop(to_tensor(large).clamp(0, 1), kept).expand(3, -1, -1).flatten()
    torch.testing.assert_close(torch.tensor(found), expected)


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
