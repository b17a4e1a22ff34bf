"""One training run: validates its inputs, trains or resumes, and writes the run directory."""

import csv
import io
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import filelock
import torch
import yaml

from bridge import Bundle, InputError
from bridge.bundle import CompilationResult
from bridge.theory import storage
from bridge.theory.diseases import merge_labels_by_disease
from kg.rdf.sparql import list_query_files
from kg.utils.errors import import_extra
from kg.utils.files import format_csv, read_text, write_text
from neural.config import DEFAULT_MODEL, Config
from neural.data import images, labels, sources, splits
from neural.data.loading import Split
from neural.inference.calibration import calibrate
from neural.inference.runner import InferenceRunner
from neural.models.grounded.model import Grounded
from neural.models.grounded.selection import compare_settings
from neural.models.registry import get_model_class
from neural.runtime.device import Hardware, select_hardware
from neural.runtime.distributed import DistributedContext
from neural.runtime.progress import log
from neural.sample import Sample
from neural.training.trainer import fit
from ontoleaf.inference.evaluation import LabelledOutput
from ontoleaf.inference.predictor import Predictor
from ontoleaf.prototypes import save_prototypes
from ontoleaf.report.writer import write_training_report
from ontoleaf.run import Run
from ontoleaf.storage.run_directory import RunDirectory
from ontoleaf.visualization import formatting
from ontoleaf.workflows.run_output import check_run_directory
from ontoleaf.workflows.training_data import TrainingData, remove_redundant_samples

# Settings that may change when a run is resumed.
_RESUME_MUTABLE_SETTINGS = {"device", "workers", "compile", "tensorboard", "accumulate", "pool_registers"}
_RESUME_MUTABLE_SETTINGS |= {"legacy_evidence", "image_directory"}


def resolve_config(settings: Mapping[str, Any]) -> Config:
    """Return `settings` as the `Settings` of the model that they name."""
    return get_model_class(str(settings.get("model", DEFAULT_MODEL))).Settings.resolve(settings)


class TrainingJob:
    """The validated inputs of a run. Construction writes nothing, and raises InputError for invalid input.

    Attributes:
        samples: All samples, each with its split.
        used_samples: The samples that remain after the settings `hold_out` and `per_class`.
        held_out_samples: The samples of the `hold_out` crop.
    """

    def __init__(
        self,
        data: sources.DataSource | TrainingData,
        compiled: CompilationResult,
        label_map: str | Path | None,
        queries: str | Path | None,
        settings: Mapping[str, Any],
    ) -> None:
        """`label_map` is that of `data`, unless this is `TrainingData`, which has its own."""
        self.model_class, config = get_model_class(str(settings.get("model", DEFAULT_MODEL))), resolve_config(settings)
        self.data = (
            data
            if isinstance(data, TrainingData)
            else TrainingData.read([data], label_map, **config.get_read_options())
        )
        self.compiled, self.queries, self.label_map = compiled, queries, self.data.label_map
        self.fixed_settings, self.candidates = set(settings), list[dict[str, Any]]()
        if self.data.unlabelled and not issubclass(self.model_class, Grounded):
            raise InputError(f"Only the model grounded adapts to unlabelled photos, and {config.model} does not.")
        original = compiled.bundle
        for source in self.data.sources:
            original = labels.add_healthy_label(original, source.label_map)
        samples = self.data.list_samples(original)
        self.bundle = self._prepare_bundle(original, config, samples)
        if "aux" not in self.model_class.required_columns and any(sample.aux for sample in samples):
            log.info(f"{config.model} uses the photos alone; dost would also use the auxiliary images.")
        samples = images.fingerprint_or_raise(labels.bind_samples(self.bundle, samples, self.label_map))
        self.samples = splits.assign_splits(remove_redundant_samples(samples), config)
        kept, self.held_out_samples = self._hold_out_crop(config.hold_out) if config.hold_out else (self.samples, [])
        per_class = config.per_class
        self.used_samples = splits.subsample_per_class(kept, per_class, config.seed) if per_class else kept
        defaults = config.get_data_defaults([sample for sample in self.used_samples if sample.split == "train"])
        self.config: Config = self.model_class.Settings.resolve({**defaults, **settings})
        listed = [*kept, *(replace(sample, split="test") for sample in self.held_out_samples)]
        self.splits_csv = format_csv([self._create_split_row(sample) for sample in listed])

    def _prepare_bundle(self, original: Bundle, config: Config, samples: Sequence[Sample]) -> Bundle:
        """Apply `by_disease` and the `knowledge` ablation.

        In an ablation, full labels keep their meaning. Coarse labels keep only the parts that still exist, if any.
        """
        bundle = merge_labels_by_disease(original) if config.by_disease else original
        labels.encode_labels(bundle, samples, self.label_map)  # raises InputError for an unknown label
        if config.knowledge == "ontology":
            return bundle
        altered = original.without_concepts() if config.knowledge == "none" else original.shuffled(config.seed)
        altered = merge_labels_by_disease(altered, original) if config.by_disease else altered
        self.label_map = self.label_map | labels.translate_label_map(bundle, altered, samples, self.label_map)
        return altered

    def _hold_out_crop(self, name: str) -> tuple[list[Sample], list[Sample]]:
        """Return the samples of the other crops and of crop `name`. One without a crop is ambiguous, and in neither."""
        crop = self.bundle.resolve_crop_name(name)
        held_out = [sample for sample in self.samples if sample.crop == crop]
        others = [sample for sample in self.samples if sample.crop and sample.crop != crop]
        if not held_out:
            raise InputError(f"The data has no image of {crop}.")
        if not any(sample.split == "train" for sample in others):
            raise InputError(f"The data has no training image of a crop other than {crop}.")
        held_out_digests = {sample.digest for sample in held_out}
        return [sample for sample in others if sample.digest not in held_out_digests], held_out

    def _create_split_row(self, sample: Sample) -> dict[str, str]:
        row = {"image": str(sample.image), "label": sample.label, "split": sample.split, "sha256": sample.digest}
        row |= {"source": sample.source} if sample.source else {}
        for column in self.model_class.required_columns:
            if path := getattr(sample, column):
                row |= {column: str(path), f"{column}_sha256": images.compute_file_digest(path)}
        return row

    def _get_identity(self, config: Config, splits_csv: str, label_map: Mapping[str, str], bundle: Bundle) -> list[Any]:
        """Return the values that must be equal for a run to be resumed or reused. Image paths may differ."""
        rows = [row | {"image": "", "aux": "", "mask": ""} for row in csv.DictReader(io.StringIO(splits_csv))]
        answers = [bundle.query_rows.get(name) for name in self.model_class.required_queries]
        return [config.model_dump(exclude=_RESUME_MUTABLE_SETTINGS), rows, label_map, bundle.digest, answers]

    def _matches_run(self, run: RunDirectory, record: dict[str, Any]) -> bool:
        """Return whether `run` was started as this job. Raises InputError if its files are damaged."""
        if not record.get("finished") and not run.checkpoint_path.exists():
            return False
        settings, splits_csv = run.read_settings(), run.read_text(run.splits_path)
        if settings.get("model") != self.config.model:
            return False
        config = self.model_class.Settings.restore(settings)
        selected = _get_selected_settings(record.get("candidates", [])).keys() - self.fixed_settings
        config = config.model_copy(update=self.config.model_dump(include=selected))
        stored = self._get_identity(config, splits_csv, record.get("labels", {}), run.bundle)
        return stored == self._get_identity(self.config, self.splits_csv, self.label_map, self.bundle)

    def check_output_directory(self, path: Path, *, reuse: bool = True) -> bool:
        """Return whether this job has finished in `path`. Raises InputError if `path` holds anything else."""
        run = RunDirectory(path)
        record = run.read_record() or {}
        matches = self._matches_run(run, record)
        if reuse and matches and record.get("finished"):
            return True
        check_run_directory(run, resumable=matches)
        return False

    def train(self, path: Path, *, reuse: bool = False) -> Run:
        """Train into `path`. With `reuse`, a directory in which this job has finished is opened as it is.

        Of several processes, only rank zero reads and writes the directory.
        """
        context, run = DistributedContext.detect(), RunDirectory(path)
        if context.run_on_rank_zero(lambda: self.check_output_directory(path, reuse=reuse), share=True):
            return Run(path)
        hardware = select_hardware(self.config)
        runner = self._create_runner(hardware)
        if self.config.tensorboard:
            import_extra("tensorboard", "tensorboard")
        self._log_inputs()
        train, val = self._create_splits(hardware)
        validate_samples = partial(images.validate_samples, self.used_samples, runner.pipeline.validate_sample)
        context.run_on_rank_zero(lambda: images.raise_for_errors(*validate_samples()))
        self.candidates = (
            context.run_on_rank_zero(lambda: self._compare_settings(run, train, val, hardware), share=True) or []
        )
        if (selected := self.config.model_copy(update=_get_selected_settings(self.candidates))) != self.config:
            runner = self._create_runner(hardware, selected)
        with ExitStack() as stack, runner.cache_activations():
            context.run_on_rank_zero(lambda: self._lock_and_write_inputs(run, runner.model.config, stack))
            history = fit(
                runner,
                train,
                val,
                checkpoint_path=run.checkpoint_path,
                log_path=run.log_path,
                tensorboard_path=run.tensorboard_path,
            )
            predictor = context.run_on_rank_zero(lambda: self._finish_run(run, runner, train, val, history))
        result = Run(path)
        if predictor:
            result.predictor = predictor
        return result

    def _create_runner(self, hardware: Hardware, config: Config | None = None) -> InferenceRunner:
        config = config or self.config
        torch.manual_seed(config.seed)
        return InferenceRunner(self.model_class(config, self.bundle, pretrained=config.pretrained), hardware)

    def _compare_settings(
        self, run: RunDirectory, train: Split, val: Split, hardware: Hardware
    ) -> list[dict[str, Any]]:
        """Return the candidates of `compare_settings`. A resumed run keeps those that it was started with."""
        if run.checkpoint_path.exists():
            return list((run.read_record() or {}).get("candidates", []))
        if self.model_class is not Grounded:
            return []
        rows = compare_settings(cast(Any, self.config), self.fixed_settings, self.bundle, train, val, hardware)
        if rows:
            table = [row["settings"] | {key: value for key, value in row.items() if key != "settings"} for row in rows]
            log.info(f"Settings compared on the validation images:\n{formatting.format_table(table)}")
        return rows

    def _log_inputs(self) -> None:
        log.info(formatting.format_table(labels.list_bindings(self.bundle, self.used_samples, self.label_map)))
        labels.log_symptom_counts(self.bundle, self.used_samples)
        if unused := self.compiled.compiler.ontology.list_unused_axioms() if self.compiled.compiler else []:
            title = "Reasoning leaves out these axioms, wholly or in part:"
            log.warning(formatting.format_list(title, unused, 20, "`ontoleaf check --json`"))

    def _lock_and_write_inputs(self, run: RunDirectory, config: Config, stack: ExitStack) -> None:
        run.path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(run.lock_path, timeout=0))
        except filelock.Timeout:
            raise InputError(f"Another process is training in {run.path}.") from None
        self.check_output_directory(run.path, reuse=False)
        for path in run.path.rglob(".*.part"):  # left by a process that was killed while writing
            path.unlink()
        self._write_inputs(run, config)

    def _write_inputs(self, run: RunDirectory, config: Config) -> None:
        """Also runs on resumption, so that the run has the current annotations and queries.

        The inputs may be the run's own bundle or queries, so all are read before anything is written.
        """
        compiler = self.compiled.compiler
        config_yaml = yaml.safe_dump(config.model_dump(), sort_keys=False)
        texts = {run.config_path: config_yaml, run.splits_path: self.splits_csv}
        if compiler:
            texts[run.ontology_path] = compiler.ontology.to_turtle().decode()
        line_counts = {path.name: text.count("\n") for path, text in texts.items()}
        if self.queries:
            paths = list_query_files(Path(self.queries))
            texts |= {run.queries_path / name: read_text(path) for name, path in paths.items() if len(name.parts) < 3}
        stale = {run.ontology_path, *run.queries_path.rglob("*.rq")} - texts.keys()
        with suppress(InputError):  # a bundle that was compiled from the stored ontology and queries keeps them
            if not compiler and Bundle.load(run.bundle_path).source == self.bundle.source:
                stale = set()
        record = {"labels": self.label_map, "sources": self.data.describe_sources(), "candidates": self.candidates}
        run.write_record(record | {"working_directory": str(Path.cwd()), "line_counts": line_counts, "finished": False})
        storage.save_theory(self.bundle, run.bundle_path, in_run=True)
        for path, text in texts.items():
            write_text(path, text)
        for path in stale:
            path.unlink(missing_ok=True)
        for path in () if run.checkpoint_path.exists() else (run.tensorboard_path, run.patches_path):
            shutil.rmtree(path, ignore_errors=True)
        if not any(run.queries_path.rglob("*.*")):
            shutil.rmtree(run.queries_path, ignore_errors=True)

    def _create_splits(self, hardware: Hardware) -> tuple[Split, Split]:
        def create_split(samples: Sequence[Sample]) -> Split:
            return Split(samples, torch.from_numpy(labels.encode_labels(self.bundle, samples, self.label_map)))

        train = create_split([sample for sample in self.used_samples if sample.split == "train"])
        val_samples = [sample for sample in self.used_samples if sample.split == "val"]
        val = create_split(val_samples) if val_samples else train
        val = val if val.evidence.any() else train
        log.info(f"{self.bundle}; {len(train)} training and {len(val_samples)} validation images; {hardware}")
        if not val_samples:
            log.warning("There are too few images for a validation split, so the scores below are of training images.")
        return train, val.subset(val.evidence.any(1))

    def _finish_run(
        self, run: RunDirectory, runner: InferenceRunner, train: Split, val: Split, history: Any
    ) -> Predictor:
        model = runner.model
        model.on_fit_end(train, val, runner)
        train_output = LabelledOutput(train.samples, runner.predict(train.samples, extras=False), train.evidence)
        val_output = LabelledOutput(val.samples, runner.predict_for_metrics(val.samples), val.evidence)
        calibration = calibrate(model, train_output.output, train.evidence, val_output.output, val.evidence)
        predictor = Predictor(run, runner, calibration)
        unseen = [label.name for label, seen in zip(self.bundle.labels, model.head.competing, strict=False) if not seen]
        if unseen:
            names = ", ".join(unseen[:8]) + (", ..." if len(unseen) > 8 else "")
            log.info(f"{len(unseen)} labels have no training image, and compete only with --unseen: {names}")
        predictor.save_weights()
        write_training_report(predictor, run.path, history, val_output, train_output)
        if model.has_prototypes:
            save_prototypes(run, cast(Any, model))
        run.write_record((run.read_record() or {}) | {"finished": True, "unseen_labels": unseen})
        run.checkpoint_path.unlink(missing_ok=True)
        return predictor


def _get_selected_settings(candidates: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return next((dict(row["settings"]) for row in candidates if row["selected"]), {})
