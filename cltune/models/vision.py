"""torchvision's classifiers as backbones. It is imported late, as that takes longer than torch itself."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import torch
from torch import Tensor, nn

from cltune.errors import OptionError, suggest
from cltune.models.backbones import image_shape, loads_weights
from cltune.models.resizing import Resize
from cltune.options import Implied, Side, bare
from cltune.support.downloads import NOT_NOW, impatient, may_download

if TYPE_CHECKING:
    from torchvision.models import WeightsEnum

Normalization = tuple[tuple[float, ...], tuple[float, ...]]  # each channel's mean and standard deviation
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
OwnNormalization = Annotated[bool | None, Implied(loads_weights)]
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")
# Transformers gain nothing from channels-last. Inception pools with padding, and for that layout CUDA's
# gradient of such pooling is wrong in many releases of torch (pytorch#188344).
CHANNELS_FIRST = ("vit", "swin", "maxvit", "inception")


class VisionBackbone(nn.Module):
    """Gives a network without its classifier the size, channels and normalisation that it expects."""

    mean: Tensor
    std: Tensor
    capturable: bool

    def __init__(
        self, net: nn.Module, resize: Resize, normalization: Normalization | None, channels_last: bool
    ) -> None:
        super().__init__()
        self.net = net
        self.resize = resize
        self.normalizes_input = normalization is not None
        self.channels_last = channels_last
        for name, values in zip(("mean", "std"), normalization or (), strict=False):
            self.register_buffer(name, torch.tensor(values).reshape(3, 1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.resize(x).expand(-1, 3, -1, -1)
        return self.net((x - self.mean) / self.std if self.normalizes_input else x)


def torchvision_model(
    input_shape: tuple[int, ...],
    arch: str,
    pretrained: bool = False,
    weights: Path | None = None,
    normalize: OwnNormalization = None,
    size: Side | None = None,
) -> nn.Module:
    """Any torchvision classifier by name, such as resnet18 or vit_b_16, pretrained or not."""
    from torchvision import models

    arch = _known(arch)
    height, width = colour_or_grey(input_shape, arch)
    published = models.get_model_weights(arch)["DEFAULT"]
    state = _read(weights) if weights else _download(published) if pretrained else None

    height, width = (size, size) if size else (height, width)
    # Swin declares the size it was trained at, but pads its windows and so takes any.
    smallest = 32 if arch.startswith("swin") else published.meta["min_size"][0]
    shape = (max(height, smallest), max(width, smallest))
    settings: dict[str, Any] = {}
    if arch.startswith("vit"):
        settings["image_size"] = _vit_side(arch, max(height, width), state)
        shape = (settings["image_size"],) * 2
    elif arch.startswith("maxvit"):
        shape = (smallest, smallest)
    elif arch in WITH_AUXILIARY_HEADS:
        settings = {"aux_logits": False, "init_weights": state is None, "transform_input": state is not None}

    net = models.get_model(arch, **settings)
    head = _remove_classifier(net)
    if state is not None:
        _load(net, state, head, f"{weights or published.url} does not hold weights of {arch}")
    for layer in net.modules():
        if isinstance(layer, nn.Dropout):
            layer.inplace = False
    normalization = own_normalization(IMAGENET, state is not None, normalize)
    resize = Resize(shape, "bilinear", squash=True)
    return VisionBackbone(net, resize, normalization, not arch.startswith(CHANNELS_FIRST))


def trained_side(arch: str) -> int:
    """The side of the images that torchvision's weights are meant for."""
    from torchvision import models

    return models.get_model_weights(_known(arch))["DEFAULT"].transforms().crop_size[0]


def side_to_ask_for(arch: str, input_shape: tuple[int, ...]) -> int | None:
    """The `size` that gives trained weights their own. None where they get it anyway."""
    side = trained_side(arch)
    return None if _known(arch).startswith(("vit", "maxvit")) or input_shape[1:] == (side, side) else side


def own_normalization(published: Normalization, trained: bool, wanted: bool | None) -> Normalization | None:
    """The normalisation to apply: by default, the published one if the weights are trained."""
    return published if (trained if wanted is None else wanted) else None


def colour_or_grey(input_shape: tuple[int, ...], arch: str) -> tuple[int, ...]:
    """The images' height and width, or a refusal of any other input."""
    channels, *size = image_shape(input_shape, arch)
    if channels not in (1, 3):
        raise OptionError("model.name", f"{arch} takes 1 or 3 channels, but these images have {channels}.")
    return tuple(size)


def _known(arch: str) -> str:
    """Torchvision's spelling of `arch`, so that "ResNet-18" and "ViT-B/16" are understood."""
    from torchvision import models

    names = models.list_models(models)
    for name in names:
        if bare(name) == bare(arch):
            return name
    raise OptionError("model.arch", f"torchvision has no classifier {arch!r}. {suggest(arch, names)}")


def _vit_side(arch: str, side: int, state: Mapping[str, Tensor] | None) -> int:
    """Trained position embeddings fix the image size. Otherwise it is the data's, in whole patches."""
    patch = int(arch.rpartition("_")[2])
    if state and "encoder.pos_embedding" in state:
        return patch * math.isqrt(state["encoder.pos_embedding"].shape[1] - 1)
    return patch * math.ceil(side / patch)


def _remove_classifier(net: nn.Module) -> str:
    """Replaces the layer that scores the classes with the identity, and returns its name."""
    from torchvision import models

    name = [name for name, layer in net.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)][-1]
    parent, _, attribute = name.rpartition(".")
    setattr(net.get_submodule(parent), attribute, nn.Identity())
    if isinstance(net, models.SqueezeNet):
        net.classifier[2] = nn.Identity()  # an in-place ReLU, which would now overwrite the features
    return name


def _download(published: "WeightsEnum") -> Mapping[str, Tensor]:
    if not (
        may_download.get()
        or Path(torch.hub.get_dir(), "checkpoints", published.url.rpartition("/")[2]).exists()
    ):
        raise OptionError("model.pretrained", f"the weights are not here yet. {NOT_NOW}")
    try:
        with impatient():
            return published.get_state_dict(
                progress=True, check_hash=True, map_location="cpu", weights_only=True
            )
    except Exception as error:  # urllib, http and torch.load share no narrower type
        cause = str(error).partition("\n")[0]
        raise OptionError(
            "model.pretrained",
            f"cannot get the weights ({cause}). Fetch {published.url} elsewhere, "
            f"then put it in {Path(torch.hub.get_dir()) / 'checkpoints'} or give its path as model.weights.",
        ) from None


def _read(path: Path) -> Mapping[str, Tensor]:
    if not path.is_file():
        raise OptionError("model.weights", f"there is no file {path}.")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # a damaged pickle can raise nearly anything
        state = None
    for wrapper in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and wrapper in state:
            state = state[wrapper]
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise OptionError(
            "model.weights",
            f"{path} is damaged or holds more than tensors. Use torch.save(model.state_dict(), path).",
        )
    # DataParallel and torch.compile add these prefixes.
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", str(name)): value for name, value in state.items()}


def _load(net: nn.Module, state: Mapping[str, Tensor], head: str, complaint: str) -> None:
    dropped = (f"{head}.", "aux1.", "aux2.", "AuxLogits.")
    given = {_current_name(name): value for name, value in state.items() if not name.startswith(dropped)}
    # Starting from the network's own state keeps its version metadata, which MNASNet insists on.
    own = net.state_dict()
    problems = [
        *(
            f"it lacks {name}"
            for name in own
            if name not in given and not name.endswith("num_batches_tracked")
        ),
        *(f"it has an extra {name}" for name in given if name not in own),
        *(
            f"its {name} has shape {tuple(value.shape)}, not {tuple(own[name].shape)}"
            for name, value in given.items()
            if name in own and value.shape != own[name].shape
        ),
    ]
    if problems:
        raise OptionError("model.weights", f"{complaint}: {problems[0]} ({len(problems)} mismatches in all).")
    own.update(given)
    net.load_state_dict(own)


def _current_name(name: str) -> str:
    """The published DenseNet and ViT files keep names that torchvision has since changed."""
    name = re.sub(r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2.", name)
    return name.replace("mlp.linear_1.", "mlp.0.").replace("mlp.linear_2.", "mlp.3.")
