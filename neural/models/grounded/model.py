"""`grounded`: a frozen backbone, a region head, and a kernel classifier on the leaf and its lesions."""

import torch
from torch import Tensor, nn

from bridge import Bundle
from neural.data.loading import Batch, Split, fixed_seed
from neural.models import region_training
from neural.models.base import BatchRunner, Model, Output
from neural.models.grounded import fitting
from neural.models.grounded.config import GroundedConfig
from neural.models.grounded.data import TokenPipeline
from neural.models.grounded.interpreter import GroundedInterpreter
from neural.models.grounded.kernel import KernelRegression, join_features
from neural.models.grounded.mixtures import MixtureHead
from neural.models.layers import discriminant
from neural.models.layers.frozen_blocks import check_block_count
from neural.regions.head import RegionHead

_LESION_WEIGHT, _CLASS_TOKEN_WEIGHT = 2.0, 1.4  # in the kernel's distance, against the leaf's features
_SHARING = 1.1  # the weight of similar labels' scores in a wholly unfamiliar photo
_CLUTTER_LOGIT = 2.2  # by which the lesion score of a healthy leaf rises in a wholly unfamiliar scene
_INNER_DEPTHS = (0.4, 0.67)  # relative depths of the layers whose tokens join the last layer's
USUAL_FAMILIARITY = 0.7  # nearly all validation images are above it


def _compute_shift(familiarity: Tensor) -> Tensor:
    """Return 0 for a photo like the validation images, and up to 1 for a wholly unfamiliar one."""
    return (1 - familiarity / USUAL_FAMILIARITY).relu()


class Grounded(Model):
    """Diagnoses from the patch tokens pooled over the leaf, those pooled over its lesions, and the class token."""

    Settings = GroundedConfig
    pipeline_class, interpreter_class = TokenPipeline, GroundedInterpreter
    required_columns = ("mask",)
    mixed_precision = False  # the pipeline runs the backbone in its own precision
    infers_mixtures = True
    has_static_step = True
    config: GroundedConfig
    region_head: RegionHead
    descriptions: Tensor  # [labels, concepts], 1 where the concept is true

    def __init__(self, config: GroundedConfig, bundle: Bundle, *, pretrained: bool) -> None:
        super().__init__(config, bundle, pretrained=pretrained)
        self.backbone = self.create_backbone(pretrained=pretrained).requires_grad_(False)
        if config.tuned_blocks:
            check_block_count(self.backbone, config.backbone, "tuned_blocks", config.tuned_blocks)
            self.fitted_parameters = list(self.tuned_blocks.parameters())
        self.layers, inner_width = self.backbone.select_layers(_INNER_DEPTHS if config.texture else ())
        self.token_width = inner_width + self.backbone.network.num_features
        self.region_head = RegionHead(self.backbone.network.num_features, config.image_size)
        self.kernel = KernelRegression(
            2 * self.token_width + self.region_head.width, config.landmarks, len(bundle.labels), config.kernel_gamma
        )
        self.linear = nn.Linear(len(bundle.labels), bundle.num_variables)
        count = self.head.num_labels
        self.register_buffer("descriptions", (self.head.table[:count, count:] > 0).float(), persistent=False)
        self.mixtures = MixtureHead(self.token_width, self.head) if bundle.co_occurring_pairs else None

    @property
    def tuned_blocks(self) -> nn.Module:
        """The backbone's last `config.tuned_blocks` blocks, if that is not 0."""
        return self.backbone.network.blocks[-self.config.tuned_blocks :]

    def forward(self, batch: Batch) -> Output:
        """Run on `batch["image"]`, with its `tokens` if the pipeline has them, or on the outputs of `embed_summary`."""
        if "embedding" in batch:
            inputs, extras = batch, {"has_lesion": self.region_head.find_lesioned(batch["lesion_score"])}
        else:
            tokens = batch["tokens"] if "tokens" in batch else self.backbone.encode_tokens(batch["image"], self.layers)
            summary = self.summarize_tokens(tokens, complete=True)
            inputs = self.embed_summary(summary)
            extras = self.region_head(batch["image"], tokens[:, 1:], summary | {"lesion_score": inputs["lesion_score"]})
        logits = self.compute_logits(inputs["embedding"], inputs["similarity"])
        if self.mixtures:
            logits = self.mixtures(self.head, logits, inputs["presence"])
        return Output(logits, inputs["embedding"], extras | {"similarity": inputs["similarity"]})

    def compute_logits(self, scores: Tensor, similarity: Tensor) -> Tensor:
        """Return logits [B, V] that are affine in the kernel's `scores` [B, labels].

        The less familiar a photo, the lower the confidence, and the more labels with similar descriptions share scores.
        """
        familiarity = self.kernel.compute_familiarity(similarity)[:, None]
        # The descriptions are centred on those of the trained labels, without a copy of that large table.
        trained, descriptions = self.head.competing[: self.head.num_labels].float(), self.descriptions
        mean, weights = trained @ descriptions / trained.sum(), scores * trained
        concepts = weights @ descriptions - weights.sum(1, keepdim=True) * mean
        shared = trained * (concepts @ descriptions.T - (concepts @ mean)[:, None])
        shared = shared * trained.sum() / (trained.sum() * (mean * (1 - mean)).sum()).clamp(min=1.0)
        sharing = _SHARING * _compute_shift(familiarity)
        return self.linear((scores + sharing * shared) / (1 + sharing)) * familiarity

    def summarize_tokens(self, tokens: Tensor, *, complete: bool = False) -> Batch:
        """Return the class token of `tokens` and `RegionHead.summarize`: the part that training needs, or all."""
        summary = self.region_head.summarize(tokens[:, 1:])
        keys = ("pooled", "lesion_score", *(("patch_features", "patch_logits") if self.mixtures else ()))
        summary = summary if complete else {key: summary[key] for key in keys}
        return summary | {"class_token": tokens[:, 0, -self.region_head.width :].float()}

    def create_feature_weights(self, texture_weight: float) -> Tensor:
        """Return the weights [D] of `join_features` in the kernel. The inner layers come first in a pooled token."""
        width = self.region_head.width
        token = torch.cat([torch.full((self.token_width - width,), texture_weight), torch.ones(width)])
        return torch.cat([token, _LESION_WEIGHT * token, torch.full((width,), _CLASS_TOKEN_WEIGHT)])

    def embed_summary(self, summary: Batch) -> Batch:
        """Return `embedding`, `similarity`, `lesion_score` and, if labels may co-occur, `presence`."""
        embedding, similarity = self.kernel(join_features(summary))
        clutter = _CLUTTER_LOGIT * _compute_shift(self.kernel.compute_familiarity(similarity))
        inputs = {"embedding": embedding, "similarity": similarity, "lesion_score": summary["lesion_score"] - clutter}
        if self.mixtures:
            presence = self.mixtures.compute_presence(summary["patch_features"], summary["patch_logits"])
            inputs["presence"] = presence - 2 * clutter[:, None]
        return inputs

    @torch.no_grad()
    def on_fit_start(self, train: Split, val: Split, runner: BatchRunner) -> None:
        with fixed_seed(self.config.seed):
            fitting.fit_model(self, train, val, runner.pipeline)

    def on_fit_end(self, train: Split, val: Split, runner: BatchRunner) -> None:
        region_training.fit_symptom_detectors(self, train, val, runner.pipeline.load_summaries)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return discriminant.create_optimizer(self.linear, self.head, self.config)
