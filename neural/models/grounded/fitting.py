"""Fits all parts of `grounded` in closed form, before the epochs that refine its last layer."""

from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING

import safetensors.torch
import torch
from torch import Tensor

from neural.data.balance import compute_source_weights, find_source_rows
from neural.data.images import compute_file_digest
from neural.data.loading import Batch, Split, fixed_seed
from neural.models import region_training
from neural.models.grounded.data import TokenPipeline
from neural.models.grounded.kernel import KernelData, join_features
from neural.models.grounded.tuning import tune_blocks
from neural.models.layers import discriminant
from neural.regions.fitting import calibrate_thresholds
from neural.runtime import cache
from neural.runtime.progress import log
from neural.sample import CORRECTIONS_SOURCE, UNLABELLED_SOURCE, Sample

if TYPE_CHECKING:
    from neural.models.grounded.model import Grounded


def fit_model(model: "Grounded", train: Split, val: Split, pipeline: TokenPipeline) -> None:
    """Fit the region head, the kernel, the last layer and the mixture head. Uses torch's global generator."""
    labelled = select_labelled(train)
    fit_encoder(model, labelled, pipeline)
    splits = [train, pipeline.create_scenes(_select_originals(labelled))] if model.config.scenes else [train]
    parts = [create_kernel_data(model, split, pipeline) for split in splits]
    data, val_data = (
        KernelData._make(map(torch.cat, zip(*parts, strict=True))),
        create_kernel_data(model, val, pipeline),
    )
    _fit_kernel(model, data, val_data)
    val_scores, similarities = model.kernel(val_data.features)
    for rows in find_source_rows(val.samples).values():
        model.kernel.extend_usual_distance(similarities[rows])
    scores = model.kernel(data.features[:: 1 + len(data.features) // 2000])[0]
    weight, bias = discriminant.fit_score_layer(model.head, scores, val_scores, val_data.log_priors.isfinite())
    model.linear.weight.copy_(weight)
    model.linear.bias.copy_(bias)
    if model.mixtures:
        summaries = [pipeline.load_summaries(split.samples) for split in (labelled, val)]
        compatible = model.head.find_compatible(torch.cat([labelled.evidence, val.evidence]))
        is_exact = compatible.sum(1) == 1
        patches, logits = (
            torch.cat([s[key] for s in summaries])[is_exact] for key in ("patch_features", "patch_logits")
        )
        members = model.head.table[compatible[is_exact].int().argmax(1), : model.head.num_labels] > 0
        model.mixtures.fit(patches, logits, members)


def select_labelled(train: Split) -> Split:
    """Return `train` without the photos that were given as unlabelled."""
    return train.subset(torch.tensor([sample.source != UNLABELLED_SOURCE for sample in train.samples]))


def _select_originals(train: Split) -> Split:
    """Return `train` without a minority of corrections, so that retraining finds its maps and scenes in the cache."""
    is_original = torch.tensor([sample.source != CORRECTIONS_SOURCE for sample in train.samples])
    return train.subset(is_original) if 2 * is_original.sum() > len(train) else train


def fit_encoder(model: "Grounded", train: Split, pipeline: TokenPipeline) -> None:
    """Fit all that the summaries depend on: the tuned blocks, if any, and the region head."""
    if model.config.tuned_blocks:
        originals = _select_originals(train)
        tune_blocks(model, originals, _find_allowed_labels(model, originals.evidence), pipeline.hardware)
    _fit_regions(model, train, pipeline)


def _fit_regions(model: "Grounded", train: Split, pipeline: TokenPipeline) -> None:
    """Fit the maps of the region head, or load them from the cache, and set its thresholds on the training images."""
    head, originals = model.region_head, _select_originals(train)

    def iterate_patches(samples: Sequence[Sample]) -> Iterator[Tensor]:
        return (tokens[:, 1:] for tokens in pipeline.iterate_tokens(samples, "Lesions"))

    inputs = [(s.digest, s.source, s.mask and compute_file_digest(s.mask)) for s in originals.samples]
    health = region_training.compute_health(model, originals.evidence)
    key = f"regions {version('ontoleaf')} {pipeline.token_key} {model.config.seed} "
    key += cache.compute_digest(str(inputs), [health])
    if stored := cache.VALUES.get([key]).get(key):
        head.load_state_dict(safetensors.torch.load(stored))
    else:
        with fixed_seed(model.config.seed):
            region_training.fit_lesion_maps(model, originals, iterate_patches)
        cache.VALUES.put({key: safetensors.torch.save({k: v.contiguous() for k, v in head.state_dict().items()})})
    scores = pipeline.load_summaries(train.samples)["lesion_score"]
    calibrate_thresholds(head, scores, region_training.compute_health(model, train.evidence))


def _find_allowed_labels(model: "Grounded", evidence: Tensor) -> Tensor:
    """Return [N, labels] for `evidence` [N, V]. The image of a mixed infection allows each of its labels."""
    head, (rows, inverse) = model.head, evidence.unique(True, True, dim=0)
    compatible, count = head.find_compatible(rows), head.num_labels
    in_mixture = compatible.float() @ (head.table[:, :count] > 0).float() > 0
    allowed = torch.where(compatible[:, :count].any(1, keepdim=True), compatible[:, :count], in_mixture)
    trained = allowed & head.competing[:count]
    return torch.where(trained.any(1, keepdim=True), trained, allowed)[inverse]


def create_kernel_data(model: "Grounded", split: Split, pipeline: TokenPipeline) -> KernelData:
    """Return the features of `split` with the labels that the theory allows, and that its lesions make probable."""
    summary, allowed = pipeline.load_summaries(split.samples), _find_allowed_labels(model, split.evidence)
    log_priors = _compute_health_priors(model, summary).masked_fill(~allowed, -torch.inf)
    is_known = (
        torch.tensor([sample.source != UNLABELLED_SOURCE for sample in split.samples]) & split.evidence.any(1).bool()
    )
    return KernelData(join_features(summary), log_priors, compute_source_weights(split.samples), is_known)


def _compute_health_priors(model: "Grounded", summary: Batch) -> Tensor:
    """Return the log priors [N, labels]: a healthy label loses what the lesion score exceeds its threshold by."""
    excess = (summary["lesion_score"] - model.region_head.thresholds[1]).nan_to_num(neginf=0.0)
    return -excess[:, None] * torch.from_numpy(model.head.bundle.is_healthy[: model.head.num_labels])


def _fit_kernel(model: "Grounded", data: KernelData, val: KernelData) -> None:
    """Fit to `data`, without its unlabelled images if they lower the validation accuracy beyond its sampling error."""
    weights = model.create_feature_weights(model.config.texture_weight)

    def fit_and_validate(subset: KernelData) -> Tensor:
        model.kernel.fit(subset, weights)
        return val.log_priors.gather(1, model.kernel(val.features)[0].argmax(1, keepdim=True)).isfinite().float()

    if data.is_known.all():
        model.kernel.fit(data, weights)
        return
    baseline = fit_and_validate(data.subset(data.is_known))
    state = {name: value.clone() for name, value in model.kernel.state_dict().items()}
    changes = fit_and_validate(data) - baseline
    if changes.sum() < -2 * changes.square().sum().sqrt():
        log.warning(f"The unlabelled photos cost {-changes.mean():.1%} of validation accuracy, so they are left out.")
        model.kernel.load_state_dict(state)
