"""DINOv2-small from the Hugging Face hub, in timm's layout, at a size that suits a CPU."""

import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

PATCH = 14
RENAMED = {
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


class Dinov2(nn.Module):
    """patches: along each side of the image."""

    normalizes_input = True

    def __init__(self, patches: int = 4) -> None:
        super().__init__()
        self.side = PATCH * patches
        self.vit = timm.create_model("vit_small_patch14_dinov2", img_size=self.side)
        self.vit.load_state_dict(_weights(patches))

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, self.side, mode="bilinear").expand(-1, 3, -1, -1)
        mean, std = x.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
        return self.vit((x - mean) / std)


def _weights(patches: int) -> dict[str, Tensor]:
    weights = {}
    for name, value in load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors")).items():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        weights[name] = value
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    del weights["embeddings.mask_token"]
    return weights | {"pos_embed": resample_abs_pos_embed(weights["pos_embed"], [patches, patches])}
