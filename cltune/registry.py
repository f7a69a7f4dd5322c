"""Finds a method, weighting, model or data source by name, importing it only when asked."""

import importlib
from collections.abc import Callable
from typing import Any

BUILT_IN: dict[str, dict[str, str]] = {
    "method": {
        "finetune": "cltune.methods.baselines:Finetune",
        "finetune-head": "cltune.methods.baselines:FinetuneHead",
        "joint": "cltune.methods.baselines:Joint",
        "scratch": "cltune.methods.baselines:Scratch",
        "er": "cltune.methods.replay:ER",
        "mir": "cltune.methods.replay:MIR",
        "rar": "cltune.methods.replay:RAR",
        "der": "cltune.methods.replay:DER",
        "derpp": "cltune.methods.replay:DERPlusPlus",
        "er-ace": "cltune.methods.er_ace:ERACE",
        "cls-er": "cltune.methods.cls_er:CLSER",
        "a-gem": "cltune.methods.agem:AGEM",
        "scr": "cltune.methods.scr:SCR",
        "icarl": "cltune.methods.icarl:ICaRL",
        "gdumb": "cltune.methods.gdumb:GDumb",
        "ewc": "cltune.methods.penalty:EWC",
        "l2": "cltune.methods.penalty:L2",
        "si": "cltune.methods.si:SI",
        "mas": "cltune.methods.mas:MAS",
        "lwf": "cltune.methods.distill:LwF",
        "predkd-featkd": "cltune.methods.distill:PredKDFeatKD",
        "packnet": "cltune.methods.masks:PackNet",
        "wsn": "cltune.methods.masks:WSN",
        "hnet": "cltune.methods.hypernet:Hypernet",
        "hnet-random": "cltune.methods.guidance:RandomEmbedding",
        "h-embedding": "cltune.methods.guidance:HEmbedding",
        "simplecil": "cltune.methods.simplecil:SimpleCIL",
        "ridge": "cltune.methods.ridge:Ridge",
        "ranpac": "cltune.methods.ranpac:RanPAC",
        "l2p": "cltune.methods.l2p:L2P",
    },
    "weighting": {
        "fixed": "cltune.weighting.fixed:Fixed",
        "uncertainty": "cltune.weighting.uncertainty:Uncertainty",
        "balanced": "cltune.weighting.balanced:Balanced",
        "auto": "cltune.weighting.auto:Auto",
        "gradnorm": "cltune.weighting.gradnorm:GradNorm",
        "dwa": "cltune.weighting.dwa:DWA",
        "rlw": "cltune.weighting.rlw:RLW",
        "imtl-g": "cltune.weighting.imtl_g:IMTLG",
        "pcgrad": "cltune.weighting.pcgrad:PCGrad",
        "famo": "cltune.weighting.famo:FAMO",
    },
    "model": {
        "linear": "cltune.models.backbones:linear",
        "mlp": "cltune.models.backbones:mlp",
        "zenke": "cltune.models.backbones:zenke",
        "resnet": "cltune.models.backbones:resnet",
        "slim-resnet18": "cltune.models.backbones:slim_resnet18",
        "torchvision": "cltune.models.vision:torchvision_model",
        "timm": "cltune.models.from_timm:timm_model",
    },
    "data": {
        "digits": "cltune.data.standard:digits",
        "mnist": "cltune.data.standard:mnist",
        "fashion-mnist": "cltune.data.standard:fashion_mnist",
        "cifar10": "cltune.data.standard:cifar10",
        "cifar100": "cltune.data.standard:cifar100",
        "cifar10-100": "cltune.data.standard:cifar10_100",
        "mini-imagenet": "cltune.data.standard:mini_imagenet",
        "imagenet-r": "cltune.data.standard:imagenet_r",
        "npz": "cltune.data.arrays:npz",
        "tensors": "cltune.data.arrays:tensors",
        "table": "cltune.data.table:table",
        "folders": "cltune.data.folders:folders",
    },
}


def import_attribute(reference: str) -> Callable[..., Any]:
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)
