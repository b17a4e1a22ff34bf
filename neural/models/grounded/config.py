"""The settings of `grounded`."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from neural.models.layers.frozen_features import FrozenConfig
from neural.sample import UNLABELLED_SOURCE, Sample

_MAX_LANDMARKS, _MAX_SCENES = 6000, 700


class GroundedConfig(FrozenConfig):
    """The optimizer settings apply to the last linear layer."""

    texture: bool = Field(True, description="Also use the features of two inner layers.")
    texture_weight: float = Field(0.25, ge=0, description="The weight of those features against the last layer's.")
    landmarks: int = Field(
        _MAX_LANDMARKS, ge=1, description="The training images that the kernel compares a photo with; at most all."
    )
    scenes: int = Field(_MAX_SCENES, ge=0, description="Extra training images with a leaf on another background.")
    second_look: bool = Field(
        True, description="Also run on a crop of a large photo that is unlike the training images."
    )
    tuned_blocks: int = Field(0, ge=0, description="The transformer's last blocks that are fine-tuned first.")
    kernel_gamma: float = Field(0.3, gt=0, description="The decay of the kernel with the mean squared distance.")

    def get_data_defaults(self, training: Sequence[Sample]) -> dict[str, Any]:
        scenes = min(_MAX_SCENES, sum(sample.source != UNLABELLED_SOURCE for sample in training) // 2)
        return {"scenes": scenes, "landmarks": min(_MAX_LANDMARKS, len(training) + scenes)}
