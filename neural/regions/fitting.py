"""Fits a `RegionHead` to image-level labels, and to masks where the data has them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural.data.masks import LESION
from neural.regions import colour
from neural.regions.head import SCORED_PATCHES, PatchScores, PixelClassifier, RegionHead

MIN_HEALTHY_IMAGES = 5  # with fewer, colour outliers stand in for the healthy class
_LEAF_SCALE = 10.0  # from the regression's range of -1 to 1 to logits
_PATCH_STEPS, _PIXEL_STEPS = 320, 400
_PIXELS_PER_IMAGE, _MAX_PIXEL_IMAGES = 600, 400
_HEALTHY_QUANTILES = (0.85, 0.995)  # of the image scores, for the head's two thresholds


@dataclass(frozen=True)
class RegionData:
    """The N training images of a head, all on the CPU.

    Attributes:
        tokens: [N, patches, width] in any floating-point type.
        images: uint8 [N, 3, H, W].
        health: [N] +1 for a diseased leaf, -1 for a healthy one and 0 if the label does not say.
        masks: uint8 [N, S, S] of background, leaf and lesion. The leaf may be an estimate.
        has_lesion_mask: [N] whether the mask marks the lesions.
    """

    tokens: Tensor
    images: Tensor
    health: Tensor
    masks: Tensor
    has_lesion_mask: Tensor

    @property
    def has_healthy_class(self) -> bool:
        """Whether there are enough healthy and diseased images to contrast."""
        return int((self.health < 0).sum()) >= MIN_HEALTHY_IMAGES and bool((self.health > 0).any())


@torch.no_grad()
def fit_region_head(head: RegionHead, data: RegionData) -> None:
    """Set all weights of `head`, which is on the CPU, except its thresholds. Uses torch's global generator."""
    head.patches.weight.zero_()
    head.patches.bias.fill_(-10.0)  # no patch is a lesion until that detector is fitted
    _fit_leaf_patches(head, data)
    pixels = [
        _sample_pixels(head.compute_leaf_features(colour.compute_colours(images, head.side), scores), masks > 0)
        for _, images, masks, scores in _iterate_batches(head, data, _MAX_PIXEL_IMAGES // 2)
    ]
    _fit_pixels(head.leaf_pixels, *map(torch.cat, zip(*pixels, strict=True)))
    _fit_lesion_patches(head, data)
    _fit_pixels(head.lesion_pixels, *map(torch.cat, zip(*_iterate_lesion_pixels(head, data), strict=True)))
    if int(data.has_lesion_mask.sum()) >= MIN_HEALTHY_IMAGES:
        _fit_mixing(head, data)


def calibrate_thresholds(head: RegionHead, image_scores: Tensor, health: Tensor) -> None:
    """Set the thresholds of `head` from the `image_scores` [N] of healthy images. Without those, none is excluded."""
    healthy = image_scores[health < 0]
    if len(healthy) < MIN_HEALTHY_IMAGES:
        head.thresholds.copy_(torch.stack([image_scores.quantile(0.02) - 1, torch.tensor(torch.inf)]))
        return
    quantiles = torch.tensor(_HEALTHY_QUANTILES)
    # A small sample underestimates the tail, so the normal quantile is a lower bound.
    normal = healthy.mean() + healthy.std() * torch.special.ndtri(quantiles)
    thresholds = torch.maximum(healthy.quantile(quantiles), normal)
    # The detector was fitted to these images, so new healthy ones score higher. Any gap to the diseased ones is shared.
    gap = image_scores[health > 0].quantile(0.01) - thresholds[1] if (health > 0).any() else torch.zeros(())
    head.thresholds.copy_(thresholds + gap.relu() / 2)


def _iterate_batches(
    head: RegionHead, data: RegionData, limit: int
) -> Iterator[tuple[Tensor, Tensor, Tensor, PatchScores]]:
    """Yield the indices, images, masks and patch scores of at most `limit` images."""
    for indices in torch.randperm(len(data.tokens))[:limit].split(4):
        yield indices, data.images[indices], data.masks[indices], head.score_patches(data.tokens[indices])


def _compute_coverage(maps: Tensor, patch_count: int) -> Tensor:
    return functional.adaptive_avg_pool2d(maps.float(), round(patch_count**0.5)).flatten(1)


def _fit_leaf_patches(head: RegionHead, data: RegionData) -> None:
    """Ridge regression on the share of each patch that the leaf covers."""
    rows = slice(None, None, 1 + len(data.tokens) // _MAX_PIXEL_IMAGES)
    inputs = functional.pad(data.tokens[rows].flatten(0, 1).float(), (0, 1), value=1.0)
    targets = 2 * _compute_coverage(data.masks[rows] > 0, data.tokens.shape[1]).flatten() - 1
    gram = inputs.T @ inputs
    solution = torch.linalg.solve(gram + 0.03 * gram.diagonal().mean() * torch.eye(len(gram)), inputs.T @ targets)
    head.patches.weight[0], head.patches.bias[0] = _LEAF_SCALE * solution[:-1], _LEAF_SCALE * solution[-1]


def _estimate_lesions(distances: Tensor, coarse: Tensor) -> Tensor:
    """Return lesion probabilities from the log colour `distances` to healthy tissue and the patches' logits."""
    return (coarse + distances - 1.75).sigmoid()


def _compute_patch_targets(head: RegionHead, data: RegionData) -> tuple[Tensor, Tensor]:
    """Return the share [N, patches] that lesions cover, and the mask [N] of the images for which it is known."""
    patch_count = data.tokens.shape[1]
    targets, is_known = _compute_coverage(data.masks == LESION, patch_count), data.has_lesion_mask | (data.health < 0)
    if not data.has_healthy_class and not data.has_lesion_mask.any():
        for indices, images, masks, scores in _iterate_batches(head, data, _MAX_PIXEL_IMAGES):
            distances = head.compute_lesion_features(images, scores)[0][..., -1]
            outliers = _estimate_lesions(distances, distances - 2.5) * (
                colour.blur_maps((masks > 0).float(), 0.02) > 0.95
            )
            targets[indices] = _compute_coverage(outliers, patch_count) * (data.health[indices, None] >= 0)
            is_known[indices] = True
    return targets, is_known


def _fit_lesion_patches(head: RegionHead, data: RegionData) -> None:
    """Multiple-instance learning: some patch of a diseased leaf is a lesion, and no patch of a healthy one is.

    The pooled patches halve in number from all to a few. Pooling a few from the start selects patches that predict the
    label but are not lesions.
    """
    (targets, is_known), (image_count, patch_count, width) = _compute_patch_targets(head, data), data.tokens.shape
    sample = data.tokens[:: 1 + image_count // 100].flatten(0, 1).float()
    mean, std = sample.mean(0), sample.std(0, correction=0).clamp(min=1e-3)
    weight, bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(()))
    is_bag = (data.health != 0) & ~data.has_lesion_mask & data.has_healthy_class
    penalty = 0.005 + 0.2 * is_bag.float().mean()  # weak labels need a short weight vector to stay on the lesions

    def compute_loss(step: int) -> Tensor:
        rows = torch.randint(image_count, (min(image_count, 48),))
        logits = data.tokens[rows].float() @ (weight / std) + (bias - mean @ (weight / std))
        pooled = logits.topk(min(patch_count, max(SCORED_PATCHES, patch_count >> step // 30)), 1).values.mean(1)
        bags = functional.softplus(-data.health[rows] * pooled) + 0.3 * logits.sigmoid().mean(1)
        patches = functional.binary_cross_entropy_with_logits(logits, targets[rows], reduction="none").mean(1)
        return (bags * is_bag[rows] + patches * is_known[rows]).mean() + penalty * weight.square().sum()

    _minimize(compute_loss, [weight, bias], _PATCH_STEPS, 0.01)
    head.patches.weight[1], head.patches.bias[1] = weight / std, bias - mean @ (weight / std)


def _sample_pixels(features: Tensor, targets: Tensor, allowed: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the `features` [B, S, S, C] and `targets` [B, S, S] of some random pixels, among the `allowed` ones."""
    indices = torch.randint(targets[0].numel(), (_PIXELS_PER_IMAGE,))
    kept = slice(None) if allowed is None else allowed.flatten(1)[:, indices].flatten()
    return features.flatten(1, 2)[:, indices].flatten(0, 1)[kept], targets.flatten(1)[:, indices].flatten().float()[
        kept
    ]


def _iterate_lesion_pixels(head: RegionHead, data: RegionData) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield pixels of leaves, labelled by their mask, or else by the patch detector and their colour."""
    for indices, images, masks, scores in _iterate_batches(head, data, _MAX_PIXEL_IMAGES):
        features, leaf, coarse = head.compute_lesion_features(images, scores)
        estimate = _estimate_lesions(features[..., -1], coarse) * (data.health[indices, None, None] >= 0)
        targets = torch.where(data.has_lesion_mask[indices, None, None], masks == LESION, estimate)
        yield _sample_pixels(features, targets, (leaf > -1) | (masks > 0))


def _fit_pixels(classifier: PixelClassifier, features: Tensor, targets: Tensor) -> None:
    if len(features) < 2:
        return
    classifier.mean.copy_(features.mean(0))
    classifier.std.copy_(features.std(0).clamp(min=1e-3))

    def compute_loss(step: int) -> Tensor:
        rows = torch.randint(len(features), (2048,))
        return functional.binary_cross_entropy_with_logits(classifier(features[rows]), targets[rows])

    _minimize(compute_loss, classifier.parameters(), _PIXEL_STEPS, 0.02)


def _fit_mixing(head: RegionHead, data: RegionData) -> None:
    """Logistic regression on the pixels of the images with a lesion mask."""
    subset = RegionData(*(values[data.has_lesion_mask] for values in vars(data).values()))
    pixels = [
        _sample_pixels(head.compute_terms(images, scores)[0], masks == LESION, masks > 0)
        for _, images, masks, scores in _iterate_batches(head, subset, _MAX_PIXEL_IMAGES // 2)
    ]
    (terms, targets), mixing = map(torch.cat, zip(*pixels, strict=True)), nn.Parameter(head.mixing.clone())
    _minimize(lambda step: functional.binary_cross_entropy_with_logits(terms @ mixing, targets), [mixing], 200, 0.05)
    head.mixing.copy_(mixing)


def _minimize(compute_loss: Callable[[int], Tensor], parameters: Iterable[Tensor], step_count: int, lr: float) -> None:
    """Run Adam, with a learning rate that falls to 0 over the second half. Leaves the `parameters` frozen."""
    parameters = [parameter.requires_grad_() for parameter in parameters]
    optimizer = torch.optim.Adam(parameters, lr)
    with torch.enable_grad():
        for step in range(step_count):
            optimizer.param_groups[0]["lr"] = lr * min(1, 2 * (1 - step / step_count))
            compute_loss(step).backward()
            optimizer.step()
            optimizer.zero_grad()
    for parameter in parameters:
        parameter.requires_grad_(False)
