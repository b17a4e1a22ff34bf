"""The LightningModule that trains any `Model`."""

import math
from functools import partial
from typing import Any

import lightning
import torch
from torch import Tensor

from neural.data.loading import Batch
from neural.models.pipeline import DataPipeline
from neural.training.acceleration import GraphedStep, TrainingStep


def compute_lr_factor(schedule: str, step_count: int, step: int) -> float:
    """Return the learning rate at `step` as a fraction of its peak."""
    cosine = min((step + 1) / max(1, step_count // 20), (1 + math.cos(math.pi * step / step_count)) / 2)
    return cosine if schedule == "cosine" else 1.0


def _enable_fusion(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
    """Migrate the `state` of an earlier release, whose AdamW was not fused under mixed precision."""
    state["param_groups"] = [group | {"fused": True, "foreach": None} for group in state["param_groups"]]


class TrainingTask(lightning.LightningModule):
    """Minimises the sum of the model's loss terms."""

    def __init__(self, pipeline: DataPipeline, step_count: int, part_count: int, *, captures: bool) -> None:
        """Training takes `step_count` optimizer steps, each on `part_count` parts across processes and accumulation.

        With `captures`, the forward and backward pass are CUDA graphs.
        """
        super().__init__()
        self.model, self.pipeline, self.step_count, self.part_count = pipeline.model, pipeline, step_count, part_count
        self.strict_loading = False  # checkpoints omit frozen weights
        step = TrainingStep(pipeline)
        self.compute_terms = GraphedStep(step) if captures else step.forward  # not a submodule: it has no own state

    def configure_optimizers(self) -> Any:
        optimizer = self.model.configure_optimizers() or self._create_adamw()
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, partial(compute_lr_factor, self.model.config.schedule, self.step_count)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def _create_adamw(self) -> torch.optim.Optimizer:
        """The groups are pretrained matrices, pretrained vectors, the ontology loss's scales, and new layers."""
        config = self.model.config
        head_lr, decay = getattr(config, "head_lr", None), config.weight_decay
        settings = [(config.lr, decay), (config.lr, 0.0), (0.01, 0.0), (head_lr or config.lr, decay)]
        groups: list[dict[str, Any]] = [{"params": [], "lr": lr, "weight_decay": value} for lr, value in settings]
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                index = 2 if name.startswith("head.") else 3 if head_lr and self.model.uses_head_lr(name) else None
                groups[index or int(parameter.ndim <= 1)]["params"].append(parameter)
        optimizer = torch.optim.AdamW(groups, fused=True)
        optimizer.register_load_state_dict_pre_hook(_enable_fusion)
        return optimizer

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        """Lightning neither unscales nor clips the gradients of a fused optimizer under mixed precision."""
        plugin = self.trainer.precision_plugin
        if self.model.config.clip:
            if optimizer.defaults.get("fused") and (scaler := getattr(plugin, "scaler", None)):
                scaler.unscale_(optimizer)
            plugin.clip_grad_by_norm(optimizer, self.model.config.clip)

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """The loader has moved all but `share`, which is read on the host."""
        return batch

    def training_step(self, batch: Batch) -> dict[str, Any]:
        self.model.on_train_batch_start(self.global_step / self.step_count)
        share = float(batch["share"])
        terms = self.compute_terms({name: value for name, value in batch.items() if name != "share"})
        loss = torch.stack(list(terms.values())).sum()
        if self.logger:
            self.log("step_loss", loss)
        # Lightning averages over the parts of a batch, which may differ in size.
        weighted_terms = {name: term.detach() * share for name, term in terms.items()}
        return {"loss": loss * (share * self.part_count), "terms": weighted_terms}

    def validation_step(self, batch: Batch) -> Tensor | None:
        if not batch["share"]:
            return None
        scores = self.model.compute_validation_scores(self.pipeline.load_activations(batch))
        return scores.cpu().double()  # MPS has no float64

    def get_trainable_state(self) -> dict[str, Tensor]:
        """Return the state dict without frozen backbone weights. Other frozen weights may be fitted to the data."""
        kept = {*self.model.fitted_parameters, *(value for value in self.parameters() if value.requires_grad)}
        frozen = {name for name, value in self.named_parameters() if value not in kept and ".backbone." in name}
        return {name: value for name, value in self.state_dict().items() if name not in frozen}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "averaging_state" not in checkpoint:  # WeightAveraging loads its state strictly
            checkpoint["state_dict"] = self.get_trainable_state()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Migrate a checkpoint of release 0.4 or earlier, which has no state of Lightning's callbacks."""
        callbacks, losses = checkpoint.setdefault("callbacks", {}), [row["val_loss"] for row in checkpoint["history"]]
        best_epoch = checkpoint.setdefault("best_epoch", losses.index(min(losses)))
        checkpoint.setdefault("seconds", [0.0] * len(losses))
        for key in ("state_dict", "best"):
            checkpoint[key] = {k.replace(".scaffold.", ".training_modules."): v for k, v in checkpoint[key].items()}
        stopper: Any = self.trainer.early_stopping_callback
        if stopper.state_key not in callbacks and best_epoch >= self.model.first_selectable_epoch:
            state = {"wait_count": len(losses) - 1 - best_epoch, "best_score": torch.tensor(losses[best_epoch])}
            callbacks[stopper.state_key] = stopper.state_dict() | state
        if averager := callbacks.pop("_Averager", None):
            current, step = self.state_dict() | checkpoint["state_dict"], checkpoint["global_step"]
            names = [name for name, parameter in self.named_parameters() if parameter.requires_grad]
            checkpoint["state_dict"] = current | dict(zip(names, averager["means"], strict=True))
            checkpoint.update(current_model_state=current, averaging_state={"n_averaged": torch.tensor(step)})
            callbacks["WeightAveraging"] = {"latest_update_step": step}
