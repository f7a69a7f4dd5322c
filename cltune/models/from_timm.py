"""timm's image models as backbones. timm is optional, so it is imported only when one is built."""

from contextlib import nullcontext
from unittest.mock import patch

from torch import nn

from cltune.errors import OptionError, suggest
from cltune.models.vision import VisionBackbone, colour_or_grey
from cltune.support.downloads import NOT_NOW, may_download
from cltune.support.notices import first_line


def timm_model(input_shape: tuple[int, ...], arch: str, pretrained: bool = False) -> nn.Module:
    """Any timm model by name, such as resnet18.a1_in1k, pretrained or not. Needs the extra cltune[timm]."""
    try:
        import timm
    except ImportError:
        raise OptionError("model.name", "timm is not installed. Run: pip install timm") from None
    arch = arch.lower().removeprefix("timm/")
    size = colour_or_grey(input_shape, arch)
    published = timm.list_pretrained()
    if arch not in published and (pretrained or arch not in timm.list_models()):
        # Without its tag, a name would mean whichever weights this version of timm prefers.
        if tagged := [name for name in published if name.startswith(f"{arch}.")]:
            raise OptionError("model.arch", f"name the weights too, as in {tagged[0]!r}.")
        known = published if pretrained else [*timm.list_models(), *published]
        raise OptionError("model.arch", f"timm has no model {arch!r}. {suggest(arch, known)}")
    offline = pretrained and not may_download.get()
    try:
        with patch("huggingface_hub.constants.HF_HUB_OFFLINE", True) if offline else nullcontext():
            net = timm.create_model(arch, pretrained=pretrained, num_classes=0)
    except Exception as error:  # the hub's client and its HTTP library share no narrower type
        key = "model.pretrained" if pretrained else "model.arch"
        raise OptionError(
            key, f"timm cannot load {arch}: {NOT_NOW if offline else first_line(error)}"
        ) from None
    config = vars(net)["pretrained_cfg"]
    size = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else size
    normalization = (config["mean"], config["std"]) if pretrained else None
    backbone = VisionBackbone(net, size, normalization, channels_last=False)
    backbone.capturable = False  # its many architectures have not been checked for state in Python
    return backbone
