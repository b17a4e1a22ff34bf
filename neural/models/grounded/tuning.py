"""Fine-tunes the last blocks of the backbone, before the rest of `grounded` is fitted to its tokens."""

import copy
import math
from importlib.metadata import version
from itertools import batched
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural.data.balance import compute_source_weights
from neural.data.datasets import ImageDataset
from neural.data.loading import Split, fixed_seed
from neural.models.layers.frozen_blocks import ActivationCache, FineTuningConfig, FrozenBlocks
from neural.runtime import cache
from neural.runtime.device import Hardware
from neural.runtime.progress import track_progress

if TYPE_CHECKING:
    from neural.models.grounded.model import Grounded

_IMAGE_BUDGET, _MAX_EPOCHS, _BATCH_SIZE = 5000, 12, 16
_VIEW_COUNT, _TOKEN_SHARE = 3, 0.5
_LR, _HEAD_LR, _LABEL_SMOOTHING = 1e-4, 3e-3, 0.1


def compute_epoch_count(image_count: int) -> int:
    return min(max(_IMAGE_BUDGET // image_count, 2), _MAX_EPOCHS)


def estimate_cost(image_count: int, tuned_share: float) -> float:
    """Return the work of tuning `tuned_share` of the blocks on `image_count` images, in passes of the backbone."""
    epoch_count = compute_epoch_count(image_count)
    frozen_cost = min(_VIEW_COUNT, epoch_count) * (1 - tuned_share)
    return image_count * (frozen_cost + epoch_count * 3 * tuned_share * _TOKEN_SHARE)  # a backward pass costs two


def tune_blocks(model: "Grounded", train: Split, allowed: Tensor, hardware: Hardware) -> None:
    """Train `model.tuned_blocks` towards the labels that `allowed` [N, labels] marks, or load them from the cache.

    The concepts take no part, so the cached weights still serve after an edit of the ontology's descriptions.
    """
    config, tensors = model.config, [allowed, *model.backbone.state_dict().values()]
    inputs = [(sample.digest, sample.source) for sample in train.samples]
    key = f"tuned {version('ontoleaf')} {config.tuned_blocks} {config.image_size} {config.seed} {hardware.dtype} "
    key += cache.compute_digest(str(inputs), tensors)
    if not (stored := cache.VALUES.get([key]).get(key)):
        with fixed_seed(config.seed), torch.enable_grad():
            stored = safetensors.torch.save(_train_copy(model, train, allowed, hardware).cpu().state_dict())
        cache.VALUES.put({key: stored})
    model.tuned_blocks.load_state_dict(safetensors.torch.load(stored))


def _train_copy(model: "Grounded", train: Split, allowed: Tensor, hardware: Hardware) -> nn.Module:
    config, device = model.config, hardware.device
    backbone = copy.deepcopy(model.backbone).eval().to(device)
    network, depth = backbone.network, len(backbone.network.blocks) - config.tuned_blocks
    settings = FineTuningConfig.resolve(
        config.model_dump(include={"backbone", "image_size"}) | {"frozen_blocks": depth}
    )
    frozen, blocks = FrozenBlocks(backbone, settings), network.blocks[depth:].requires_grad_()
    load_tokens = ActivationCache(frozen).load_tokens if device.type == "cpu" else frozen.compute_rounded_tokens
    classifier = nn.Linear(2 * network.num_features, allowed.shape[1]).to(device)
    nn.init.zeros_(classifier.weight)
    epoch_count, weights = compute_epoch_count(len(train)), compute_source_weights(train.samples)
    steps = [
        (epoch, list(rows))
        for epoch in range(epoch_count)
        for rows in batched(torch.randperm(len(train)).tolist(), _BATCH_SIZE)
    ]
    optimizer = torch.optim.AdamW(
        [{"params": blocks.parameters(), "lr": _LR}, {"params": classifier.parameters(), "lr": _HEAD_LR}], fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(10 * (step + 1) / len(steps), (1 + math.cos(math.pi * step / len(steps))) / 2)
    )
    dataset = ImageDataset(train.samples, config.image_size, views=_VIEW_COUNT)
    for epoch, rows in track_progress(steps, "Fine-tuning"):
        images = torch.stack([dataset(row, epoch + row)["image"] for row in rows]).to(device)
        with torch.autocast(device.type, torch.bfloat16, enabled=hardware.dtype == torch.bfloat16):
            tokens = network.norm(blocks(frozen.drop_patch_tokens(load_tokens(images).float(), _TOKEN_SHARE)))
        features = torch.cat([tokens[:, 0], backbone.select_patches(tokens).mean(1)], 1).float()
        log_probabilities = functional.log_softmax(classifier(functional.layer_norm(features, features.shape[1:])), 1)
        losses = -log_probabilities.masked_fill(~allowed[rows].to(device), -torch.inf).logsumexp(1)
        losses = torch.lerp(losses, -log_probabilities.mean(1), _LABEL_SMOOTHING)
        (losses @ (weights[rows] / weights.mean() / _BATCH_SIZE).to(device)).backward()
        nn.utils.clip_grad_norm_(blocks.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return blocks
