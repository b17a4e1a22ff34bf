"""Chooses the resolution, the features and the fine-tuning of `grounded` on validation images, within a budget."""

from collections.abc import Collection, Iterator, Sequence
from operator import itemgetter
from statistics import median
from typing import Any

import torch

from bridge import Bundle
from neural.data.images import read_photo
from neural.data.loading import Split, fixed_seed
from neural.models.grounded import fitting, tuning
from neural.models.grounded.config import GroundedConfig
from neural.models.grounded.data import TokenPipeline
from neural.models.grounded.model import Grounded
from neural.runtime.device import Hardware
from neural.sample import Sample

_BASE_SIZE = 224
_COST_BY_SIZE = {448: 5.2, 336: 2.5}  # of the backbone on one image, relative to the base size
# In backbone passes at the base size, of which two cores do about 700 a minute: up to the larger size, and in all.
_SIZE_BUDGET, _TOTAL_BUDGET = 7000, 9000
_TUNED_BLOCKS, _BLOCK_COUNT = 4, 12
_TEXTURE_WEIGHTS = (0.25, 1.0)
_MIN_VALIDATION_IMAGES = 30
# The defaults are faster, and hold better on photos unlike the validation images, so another needs a clear lead.
_MIN_GAIN, _MAX_ERROR_RATIO = 0.02, 0.75


@torch.no_grad()
def compare_settings(
    config: GroundedConfig, fixed: Collection[str], bundle: Bundle, train: Split, val: Split, hardware: Hardware
) -> list[dict[str, Any]]:
    """Return a row for each candidate: its `settings`, `accuracy`, `squared_error` and whether it is `selected`.

    The first is `config` itself. Another is selected only if it is no worse in either score, and clearly better in one.
    Fine-tuning must then beat that choice in accuracy, since it lowers the squared error also where it does not help.
    The settings named in `fixed` stay. The result is empty if there is nothing to choose, or too little to choose by.
    """
    weights = (config.texture_weight,) if "texture_weight" in fixed or not config.texture else _TEXTURE_WEIGHTS
    is_open = config.preset == "small" and not {"image_size", "backbone"} & set(fixed) and not config.tuned_blocks
    train, samples = fitting.select_labelled(train), [*train.samples, *val.samples]
    has_unlabelled = len(train) + len(val) < len(samples)  # `val` cannot show what tuning costs on such photos
    sizes = [config.image_size, *(_find_larger_size(config, samples) if is_open else ())]
    can_tune = is_open and config.pretrained and "tuned_blocks" not in fixed and not has_unlabelled
    can_tune = can_tune and _is_tuning_affordable(config, sizes, len(train), len(samples))
    if len(val) < _MIN_VALIDATION_IMAGES or val.samples[0].split != "val" or len(sizes) * len(weights) + can_tune == 1:
        return []
    rows: list[dict[str, Any]] = []
    for size in sizes:
        if not rows or rows[0]["accuracy"] + _MIN_GAIN <= 1:
            candidate = config.model_copy(update={"image_size": size})
            rows += _score_candidates(candidate, weights, bundle, train, val, hardware)
    best = min([rows[0], *(row for row in rows if _is_clearly_better(row, rows[0]))], key=itemgetter("squared_error"))
    if can_tune and best["accuracy"] + _MIN_GAIN <= 1:
        candidate = config.model_copy(update={"tuned_blocks": _TUNED_BLOCKS})
        rows += _score_candidates(candidate, weights[:1], bundle, train, val, hardware)
        best = rows[-1] if rows[-1]["accuracy"] >= best["accuracy"] + _MIN_GAIN else best
    for row in rows:
        row |= {"settings": {k: v for k, v in row["settings"].items() if k not in fixed}, "selected": row is best}
    return rows


def _is_tuning_affordable(config: GroundedConfig, sizes: Sequence[int], labelled_count: int, image_count: int) -> bool:
    """Return whether the budget covers frozen features at `sizes`, then fine-tuning and its features."""
    feature_cost = (image_count + config.scenes) * (1 + sum(_COST_BY_SIZE.get(size, 1) for size in sizes))
    return feature_cost + tuning.estimate_cost(labelled_count, _TUNED_BLOCKS / _BLOCK_COUNT) <= _TOTAL_BUDGET


def _is_clearly_better(row: dict[str, Any], default: dict[str, Any]) -> bool:
    gain = row["accuracy"] - default["accuracy"]
    return gain >= _MIN_GAIN or (gain >= 0 and row["squared_error"] <= _MAX_ERROR_RATIO * default["squared_error"])


def _find_larger_size(config: GroundedConfig, samples: Sequence[Sample]) -> list[int]:
    """Return the largest size within the budget, unless the photos have no more pixels than the base size shows."""
    sizes = [
        s for s, cost in _COST_BY_SIZE.items() if len(samples) + cost * (len(samples) + config.scenes) <= _SIZE_BUDGET
    ]
    photos = (read_photo(sample.image, 2 * _BASE_SIZE) for sample in samples[:: 1 + len(samples) // 15])
    return sizes[:1] if sizes and median(max(photo.size) for photo in photos) > _BASE_SIZE else []


def _score_candidates(
    config: GroundedConfig, weights: Sequence[float], bundle: Bundle, train: Split, val: Split, hardware: Hardware
) -> Iterator[dict[str, Any]]:
    with fixed_seed(config.seed):
        model = Grounded(config, bundle, pretrained=config.pretrained).eval()
        model.head.restrict(train.evidence)
        pipeline = TokenPipeline(model, hardware)
        pipeline.cache_activations = True
        fitting.fit_encoder(model, train, pipeline)
        data, val_data = (fitting.create_kernel_data(model, split, pipeline) for split in (train, val))
        allowed = val_data.log_priors.isfinite()
        for weight in weights:
            model.kernel.fit(data, model.create_feature_weights(weight))
            scores = model.kernel(val_data.features)[0]
            errors = (scores * ~allowed).square().sum(1) + ((scores * allowed).sum(1) - 1).square()
            yield {
                "settings": config.model_dump(include={"image_size", "tuned_blocks"}) | {"texture_weight": weight},
                "accuracy": int(allowed.gather(1, scores.argmax(1, keepdim=True)).sum()) / len(val),
                "squared_error": float(errors.mean()),
            }
