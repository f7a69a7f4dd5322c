import re
from pathlib import Path
from urllib.error import URLError

import pytest
import torch
import torch.nn.functional as F
from torchvision import models
from torchvision.transforms.functional import normalize

from cltune.errors import OptionError
from cltune.models.vision import torchvision_model

SHAPE = (3, 32, 32)
SMALL = "shufflenet_v2_x0_5"


@pytest.fixture(autouse=True)
def offline_hub(tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", unreachable)


@pytest.fixture
def shallow_vit(monkeypatch):
    """Makes every ViT one narrow layer, which keeps its handling of sizes and its names."""
    build = models.vision_transformer._vision_transformer
    small = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "mlp_dim": 8}
    monkeypatch.setattr(
        models.vision_transformer, "_vision_transformer", lambda **given: build(**given | small)
    )


def imagenet_input(x):
    return normalize(x.expand(-1, 3, -1, -1), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


@pytest.mark.parametrize(
    ("arch", "features"),
    [
        ("ResNet-18", 512),
        ("alexnet", 4096),
        ("convnext_tiny", 768),
        ("efficientnet_b0", 1280),
        ("googlenet", 1024),
        ("mobilenet_v3_small", 1024),
        ("squeezenet1_1", 512),
        ("vgg11", 4096),
        ("ViT-B/16", 768),
    ],
)
def test_small_grey_images_give_features(arch, features):
    with torch.device("meta"):
        net = torchvision_model((1, 8, 8), arch)
        result = net(torch.rand(2, 1, 8, 8))
    assert result.shape == (2, features)
    assert not net.normalizes_input
    assert all(len(parameter) != 1000 for parameter in net.parameters())


@pytest.mark.parametrize("source", ["hub", "file", "checkpoint"])
def test_pretrained_features_are_those_under_torchvisions_classifier(tmp_path, source):
    original = models.get_model(SMALL, num_classes=7)
    x = torch.rand(4, 1, 32, 32)
    original(imagenet_input(x))  # moves the batch-norm statistics off their defaults
    state = original.eval().state_dict()
    path = tmp_path / "hub/checkpoints" / Path(models.get_model_weights(SMALL).DEFAULT.url).name
    path.parent.mkdir(parents=True)
    wrapped = {"epoch": 3, "state_dict": {f"module.{name}": value for name, value in state.items()}}
    torch.save(wrapped if source == "checkpoint" else state, path)
    options = {"pretrained": True} if source == "hub" else {"weights": path}
    net = torchvision_model((1, 32, 32), SMALL, **options).eval()
    assert net.normalizes_input
    assert net.channels_last
    original.fc = torch.nn.Identity()
    assert torch.equal(net(x), original(imagenet_input(x)))


def test_a_pretrained_vit_gets_the_size_that_it_was_trained_at(tmp_path, shallow_vit):
    original = models.vit_b_16(image_size=48).eval()
    old_names = {
        name.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): value
        for name, value in original.state_dict().items()
    }
    torch.save(old_names, tmp_path / "vit.pt")
    net = torchvision_model(SHAPE, "vit_b_16", weights=tmp_path / "vit.pt").eval()
    original.heads = torch.nn.Identity()
    x = torch.rand(2, *SHAPE)
    torch.testing.assert_close(net(x), original(imagenet_input(F.interpolate(x, 48, mode="bilinear"))))
    assert torchvision_model((1, 28, 28), "vit_b_16").resize.size == (32, 32)


def test_densenets_published_names_are_understood(tmp_path, monkeypatch):
    monkeypatch.setattr(models.densenet, "_densenet", lambda *_: models.DenseNet(4, (1, 1), 8))
    state = models.densenet121().state_dict()
    old_names = {re.sub(r"(layer\d\.\w+)([12])\.", r"\1.\2.", name): value for name, value in state.items()}
    assert "features.denseblock1.denselayer1.conv.2.weight" in old_names
    torch.save(old_names, tmp_path / "dense.pt")
    loaded = torchvision_model(SHAPE, "densenet121", weights=tmp_path / "dense.pt").net.state_dict()
    assert all(torch.equal(value, state[name]) for name, value in loaded.items())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "there is no file"),
        (torch.nn.Linear(2, 2), "holds more than tensors"),
        (torch.nn.Linear(2, 2).state_dict(), f"does not hold weights of {SMALL}: it lacks conv1.0.weight"),
    ],
)
def test_bad_weight_files_are_named(tmp_path, content, message):
    if content is not None:
        torch.save(content, tmp_path / "weights.pt")
    with pytest.raises(OptionError, match=f"model.weights: .*{message}"):
        torchvision_model(SHAPE, SMALL, weights=tmp_path / "weights.pt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SHAPE, "resnet19"), "model.arch: .* Did you mean 'resnet18'"),
        (((784,), "resnet18"), "needs images"),
        (((4, 32, 32), "resnet18"), "takes 1 or 3 channels"),
        (
            (SHAPE, "resnet18", True),
            r"model.pretrained: .*no network.* Fetch https://.*resnet18.*checkpoints",
        ),
    ],
)
def test_what_cannot_be_built_is_explained(arguments, message):
    with pytest.raises(OptionError, match=message):
        torchvision_model(*arguments)
