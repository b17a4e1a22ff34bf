"""The frozen leading blocks of a vision transformer, and the disk cache of their outputs."""

import hashlib
from functools import cached_property
from typing import Any

import torch
from pydantic import Field
from timm.layers.patch_dropout import patch_dropout_forward
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn import functional

from bridge import InputError
from neural.config import Config
from neural.data.loading import Batch
from neural.models.backbone import Backbone
from neural.runtime import cache

_CPU_BATCH_SIZE = 8  # images whose activations fit in a CPU's cache
# The training protocol of the DoST-DPD paper (section 4.2), for its model and for its baselines.
DOST_PAPER_PROTOCOL: dict[str, Any] = {
    "backbone": "vit_base_patch16_224.augreg_in21k",
    "epochs": 100,
    "patience": 12,
    "head_lr": 1e-4,
    "weight_decay": 5e-4,
    "concept_weight": 0.3,
    "balanced": True,
}


class FineTuningConfig(Config):
    """The settings of a model that fine-tunes a pretrained network under new layers."""

    head_lr: float = Field(3e-3, gt=0, description="Learning rate of the layers that are not pretrained.")
    frozen_blocks: int = Field(0, ge=0, description="Number of leading transformer blocks that are not trained.")
    views: int = Field(0, ge=0, description="Number of fixed, cached augmentations per photo; 0 draws new ones.")


class RegionConfig(FineTuningConfig):
    """The settings of a fine-tuned model that can also locate lesions."""

    regions: bool = Field(False, description="After training, fit the lesion maps and symptom detectors of `grounded`.")


def check_block_count(backbone: Backbone, name: str, setting: str, count: int) -> None:
    """Raise InputError unless `backbone`, which timm calls `name`, is a vision transformer with `count` blocks."""
    if not isinstance(backbone.network, VisionTransformer):
        raise InputError(f"This model or {setting} needs a plain vision transformer, not {name}.")
    if count > len(backbone.network.blocks):
        raise InputError(f"{setting}={count}, but the backbone has {len(backbone.network.blocks)}.")


class FrozenBlocks:
    """Maps images to the tokens that enter the first trained block. With `depth` 0 its embedding layers train."""

    def __init__(self, backbone: Backbone, config: FineTuningConfig, *, tap_depth: int = 0) -> None:
        """Freeze the first `config.frozen_blocks` blocks of `backbone`.

        If `tap_depth` is not 0, the output starts with one more token: the mean token after that many blocks.

        Raises:
            InputError: The backbone is not a plain vision transformer, or has too few blocks.
        """
        network = backbone.network
        check_block_count(backbone, config.backbone, "frozen_blocks", config.frozen_blocks)
        self.backbone, self.config, self.depth, self.tap_depth = backbone, config, config.frozen_blocks, tap_depth
        prefixes: tuple[str, ...] = ("cls_token", "reg_token", "pos_embed", "patch_embed.", "norm_pre.")
        prefixes += tuple(f"blocks.{index}." for index in range(self.depth))
        self.weights = [value for name, value in network.named_parameters() if self.depth and name.startswith(prefixes)]
        for parameter in self.weights:
            parameter.requires_grad_(False)

    def __call__(self, batch: Batch, view: str = "image") -> Tensor:
        """Return the tokens [B, N, D] of `batch[view]`: those that the pipeline loaded, or else computed ones."""
        if f"{view}_tokens" in batch:
            return batch[f"{view}_tokens"]
        if not self.depth or torch.compiler.is_exporting():
            return self._run_blocks(batch[view])
        return self.compute_rounded_tokens(batch[view]).float()

    def compute_rounded_tokens(self, images: Tensor) -> Tensor:
        """Return the tokens in bf16, as the cache stores them, so that no result depends on what was cached."""
        chunks = images.split(_CPU_BATCH_SIZE if images.is_cpu else 1024)
        return torch.cat([self._run_blocks(chunk) for chunk in chunks]).bfloat16()

    def drop_patch_tokens(self, tokens: Tensor, keep_share: float) -> Tensor:
        """Keep the class and register tokens, and a random share of each image's patch tokens."""
        return patch_dropout_forward(tokens, 1 - keep_share, self.backbone.num_prefix_tokens, False, True)[0]

    def _run_blocks(self, images: Tensor) -> Tensor:
        network = self.backbone.network
        tokens = network.norm_pre(network._pos_embed(network.patch_embed(self.backbone.normalize(images))))
        tapped = network.blocks[: self.tap_depth](tokens)
        tokens = network.blocks[self.tap_depth : self.depth](tapped)
        return torch.cat([tapped.mean(1, keepdim=True), tokens], 1) if self.tap_depth else tokens


class ActivationCache:
    """Caches the outputs of frozen blocks by the hash of the input pixels, so it serves only fixed views."""

    def __init__(self, blocks: FrozenBlocks) -> None:
        self.blocks = blocks

    @cached_property
    def key_prefix(self) -> str:
        settings = f"{self.blocks.config.backbone} {self.blocks.config.image_size} {self.blocks.tap_depth}"
        return f"frozen blocks 2 {cache.compute_digest(settings, self.blocks.weights)}"

    def load_tokens(self, images: Tensor) -> Tensor:
        """Return the tokens [B, N, D] of uint8 `images` [B, 3, H, W], computing those that are not cached."""
        precision = torch.is_autocast_enabled(images.device.type) and torch.get_autocast_dtype(images.device.type)
        digests = [hashlib.sha256(image.data).hexdigest() for image in images.contiguous().cpu().numpy()]
        keys, compute = [f"{self.key_prefix} {precision} {d}" for d in digests], self.blocks.compute_rounded_tokens
        values = cache.ACTIVATIONS.load_tensor(keys, lambda indices: [compute(images[indices])], torch.bfloat16)
        return values.unflatten(1, (-1, self.blocks.backbone.network.embed_dim)).to(images.device).float()


def compute_class_token(block: Any, tokens: Tensor) -> Tensor:
    """Return `block(tokens)[:, 0]` at a quarter of the cost, by computing no other token's output."""
    attention = block.attn
    parts = attention.qkv(block.norm1(tokens)).unflatten(2, (3, attention.num_heads, -1))
    query, key, value = parts.permute(2, 0, 3, 1, 4)
    pooled = functional.scaled_dot_product_attention(attention.q_norm(query[:, :, :1]), attention.k_norm(key), value)
    token = tokens[:, 0] + block.ls1(attention.proj(attention.norm(pooled.flatten(1))))
    return token + block.ls2(block.mlp(block.norm2(token)))
