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
        "er": "cltune.methods.replaying.replay:ER",
        "mir": "cltune.methods.replaying.replay:MIR",
        "rar": "cltune.methods.replaying.replay:RAR",
        "der": "cltune.methods.replaying.replay:DER",
        "derpp": "cltune.methods.replaying.replay:DERPlusPlus",
        "er-ace": "cltune.methods.replaying.er_ace:ERACE",
        "cls-er": "cltune.methods.replaying.cls_er:CLSER",
        "a-gem": "cltune.methods.replaying.agem:AGEM",
        "scr": "cltune.methods.replaying.scr:SCR",
        "icarl": "cltune.methods.replaying.icarl:ICaRL",
        "gdumb": "cltune.methods.replaying.gdumb:GDumb",
        "ewc": "cltune.methods.regularising.penalty:EWC",
        "l2": "cltune.methods.regularising.penalty:L2",
        "si": "cltune.methods.regularising.si:SI",
        "mas": "cltune.methods.regularising.mas:MAS",
        "lwf": "cltune.methods.regularising.distill:LwF",
        "predkd-featkd": "cltune.methods.regularising.distill:PredKDFeatKD",
        "packnet": "cltune.methods.per_task.masks:PackNet",
        "wsn": "cltune.methods.per_task.masks:WSN",
        "hnet": "cltune.methods.per_task.hypernet:Hypernet",
        "hnet-random": "cltune.methods.per_task.guidance:RandomEmbedding",
        "h-embedding": "cltune.methods.per_task.guidance:HEmbedding",
        "simplecil": "cltune.methods.pretrained.simplecil:SimpleCIL",
        "ridge": "cltune.methods.pretrained.ridge:Ridge",
        "ranpac": "cltune.methods.pretrained.ranpac:RanPAC",
        "l2p": "cltune.methods.pretrained.l2p:L2P",
        "plain-lora": "cltune.methods.pretrained.plain_lora:PlainLoRA",
        "ewc-lora": "cltune.methods.pretrained.ewc_lora:EWCLoRA",
        "o-lora": "cltune.methods.pretrained.o_lora:OLoRA",
        "inflora": "cltune.methods.pretrained.inflora:InfLoRA",
        "sd-lora": "cltune.methods.pretrained.sd_lora:SDLoRA",
        "dualprompt": "cltune.methods.pretrained.dualprompt:DualPrompt",
        "coda-prompt": "cltune.methods.pretrained.coda_prompt:CodaPrompt",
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
        "transformers": "cltune.models.from_transformers:transformers_model",
    },
    "data": {
        "digits": "cltune.data.sources.standard:digits",
        "mnist": "cltune.data.sources.standard:mnist",
        "fashion-mnist": "cltune.data.sources.standard:fashion_mnist",
        "cifar10": "cltune.data.sources.standard:cifar10",
        "cifar100": "cltune.data.sources.standard:cifar100",
        "cifar10-100": "cltune.data.sources.standard:cifar10_100",
        "mini-imagenet": "cltune.data.sources.standard:mini_imagenet",
        "imagenet-r": "cltune.data.sources.standard:imagenet_r",
        "npz": "cltune.data.sources.arrays:npz",
        "tensors": "cltune.data.sources.arrays:tensors",
        "table": "cltune.data.sources.table:table",
        "folders": "cltune.data.sources.folders:folders",
    },
}


def import_attribute(reference: str) -> Callable[..., Any]:
    module, _, attribute = reference.partition(":")
    return getattr(importlib.import_module(module), attribute)
