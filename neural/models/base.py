"""The base class of all networks: an encoder with one logit per variable, under the shared ontology loss."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from bridge import Bundle
from neural.config import Config
from neural.data.loading import Batch, Split
from neural.models.backbone import Backbone
from neural.models.interpreter import Interpreter
from neural.models.layers.frozen_blocks import FrozenBlocks
from neural.models.layers.preprocessing import ImagePreprocessor
from neural.models.pipeline import DataPipeline
from neural.regions.head import EXPORTED_OUTPUTS, RegionHead
from neural.runtime.device import Hardware
from neural.sample import Sample


class Output(NamedTuple):
    """The result of `Model.forward` for B images.

    Attributes:
        logits: [B, V], one for each variable of the bundle.
        embedding: [B, D], used for out-of-distribution detection.
        extras: Further [B, ...] tensors, passed to the model's `Interpreter` and included in the ONNX outputs.
            `similarity` [B], from 0 to 1, replaces the embedding in out-of-distribution detection.
    """

    logits: Tensor
    embedding: Tensor
    extras: Mapping[str, Tensor] = {}

    def select_rows(self, rows: Tensor | int) -> "Output":
        """Return the output for the images with the indices `rows`."""
        return Output(self.logits[rows], self.embedding[rows], {key: value[rows] for key, value in self.extras.items()})


class BatchRunner(Protocol):
    """What the training hooks may use to run the model on samples. See `InferenceRunner`."""

    hardware: Hardware
    pipeline: Any

    def prepare_model(self) -> None: ...

    def iterate_batches(
        self, samples: Sequence[Sample], title: str = ..., *, augment: bool = ...
    ) -> Iterator[Batch]: ...

    def predict(self, samples: Sequence[Sample], *, extras: bool = ...) -> Output: ...


class Model(nn.Module):
    """A network. A subclass defines `Settings` and `forward`, and overrides the hooks that its method needs.

    Attributes:
        Settings: The `Config` subclass that holds the model's settings and presets.
        pipeline_class: Loads, samples and preprocesses the model's inputs.
        interpreter_class: Turns the model's outputs into prediction fields, metrics and heat maps.
        required_queries: The queries in `queries/models` whose rows the model reads from the bundle.
        required_columns: The data set columns that the model reads beside `image` and `label`.
        mixed_precision: Whether `forward` runs under autocast.
        has_static_step: Whether `losses` may be replayed as a CUDA graph: it reads no tensor value on the host, and
            no Python value that changes in training, except those that `get_training_phase` returns.
        supports_enrolment: Whether the decoder works on embeddings, and so can learn a label from a few photos.
        has_prototypes: Whether the run stores prototypes and their patches.
        segments_lesions: Whether `extras["mask"]` marks leaf and lesions, so that predictions get a severity.
        infers_mixtures: Whether mixed infections compete even if no training image has one.
        region_head: Locates lesions and symptoms, if the model has one. `forward` returns its outputs as extras.
        head: The bundle's `OntologyLoss`.
        first_selectable_epoch: The index of the first epoch that may be kept as the best one.
        fitted_parameters: Frozen backbone parameters that `on_fit_start` changes, so that checkpoints hold them.
        training_modules: Modules that `setup` creates for training only. They are not saved with the run.
    """

    Settings: ClassVar[type[Config]] = Config
    pipeline_class: ClassVar[type[DataPipeline]] = DataPipeline
    interpreter_class: ClassVar[type[Interpreter]] = Interpreter
    required_queries: ClassVar[tuple[str, ...]] = ()
    required_columns: ClassVar[tuple[str, ...]] = ()
    mixed_precision: ClassVar[bool] = True
    has_static_step: ClassVar[bool] = False
    supports_enrolment: ClassVar[bool] = False
    has_prototypes: ClassVar[bool] = False
    segments_lesions: ClassVar[bool] = False
    infers_mixtures: ClassVar[bool] = False
    backbone: Backbone

    def __init__(self, config: Config, bundle: Bundle, *, pretrained: bool) -> None:
        """Build the network.

        Args:
            config: An instance of `Settings`.
            bundle: The compiled ontology.
            pretrained: Load hub weights. False when stored weights are loaded afterwards.
        """
        super().__init__()
        self.config, self.first_selectable_epoch = config, 0
        self.head = bundle.loss(concept_weight=config.concept_weight, unlabelled_weight=config.unlabelled_weight)
        self.training_modules: Any = None
        self.fitted_parameters: list[nn.Parameter] = []
        self.region_head: RegionHead | None = None
        self.frozen_blocks: FrozenBlocks | None = None
        self.cleaning: ImagePreprocessor | None = None  # this name is a key prefix in stored weights

    def forward(self, batch: Batch) -> Output:
        """Run the network on `batch["image"]`, uint8 [B, 3, H, W]. Must be pure tensor code with static shapes."""
        raise NotImplementedError

    def forward_for_export(self, batch: Batch) -> Output:
        """Compute the part of `forward` that the model's decoder reads. ONNX export traces this method."""
        output = self(batch)
        if not self.region_head:
            return output
        kept = (*EXPORTED_OUTPUTS, "similarity")
        return output._replace(extras={key: value for key, value in output.extras.items() if key in kept})

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return weighted scalar loss terms, each a mean over images. `batch["evidence"]` [B, V] holds the labels."""
        return {"ontology": self.head(self(batch).logits, batch["evidence"])}

    def compute_validation_scores(self, batch: Batch) -> Tensor:
        """Return [B, 2]: accuracy, and a loss that is bounded so that one wrong label cannot select the epoch."""
        probabilities = self.head.compute_scores(self(batch).logits.float()).softmax(1)
        compatible = self.head.find_compatible(batch["evidence"])
        correct = compatible.gather(1, probabilities.argmax(1, keepdim=True))[:, 0]
        return torch.stack([correct, -((probabilities * compatible).sum(1) + 0.01).div(1.01).log()], 1)

    def create_backbone(self, *, pretrained: bool) -> Backbone:
        """Return the `Backbone` that the settings name."""
        config = self.config
        return Backbone(config.backbone, config.image_size, pretrained=pretrained, pool_registers=config.pool_registers)

    def uses_head_lr(self, parameter_name: str) -> bool:
        """Return whether a parameter trains at `head_lr` and not at `lr`, if the settings have a `head_lr`."""
        return not parameter_name.startswith("backbone.")

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        """Return an optimizer, or None for the default AdamW."""
        return None

    def setup(self) -> None:
        """Prepare for training, in every process and also on resumption."""

    def on_fit_start(self, train: Split, val: Split, runner: BatchRunner) -> None:
        """Initialise from the data, once and on rank zero. Only changes to the state dict persist."""

    def on_train_epoch_start(self, epoch: int, train: Split, val: Split, runner: BatchRunner) -> None:
        """Prepare the epoch with index `epoch`, in every process."""

    def on_train_batch_start(self, progress: float) -> None:
        """Update schedules. `progress` is the completed share of the training steps."""

    def get_training_phase(self) -> Hashable:
        """Return the Python values that select a branch in `losses`. A change causes a new CUDA graph capture."""
        return None

    def on_fit_end(self, train: Split, val: Split, runner: BatchRunner) -> None:
        """Finish training, on rank zero and on the weights of the best epoch."""
