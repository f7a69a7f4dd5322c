"""Google's ViT-B/16 from the Hugging Face hub, in timm's layout, at a size that suits a CPU."""

import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn

PATCH = 16
RENAMED = {
    "vit.": "",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.cls_token": "cls_token",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
}


class ViT(nn.Module):
    """patches: along each side of the image."""

    normalizes_input = True

    def __init__(self, patches: int = 3) -> None:
        super().__init__()
        self.side = PATCH * patches
        self.vit = timm.create_model("vit_base_patch16_224", img_size=self.side, num_classes=0)
        self.vit.load_state_dict(_weights(patches))

    def forward(self, x: Tensor) -> Tensor:
        x = F.interpolate(x, self.side, mode="bilinear").expand(-1, 3, -1, -1)
        return self.vit(2 * x - 1)


def _weights(patches: int) -> dict[str, Tensor]:
    weights = {}
    for name, value in load_file(hf_hub_download("google/vit-base-patch16-224", "model.safetensors")).items():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        weights[name] = value
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    del weights["classifier.weight"], weights["classifier.bias"]
    return weights | {"pos_embed": resample_abs_pos_embed(weights["pos_embed"], [patches, patches])}
