"""Writes a run's metrics as one self-contained HTML file."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kg.records import detectors
from kg.utils.files import atomic_write, write_text
from neural.data import images
from neural.sample import Sample
from ontoleaf.inference.evaluation import (
    LabelledOutput,
    read_run_dataset,
    score_output,
    score_sources,
    select_labelled_samples,
)
from ontoleaf.inference.predictor import Predictor
from ontoleaf.report import findings
from ontoleaf.storage.run_directory import check_output_path
from ontoleaf.visualization import formatting, pictures, templates

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test", None: "new"}
_MAX_DETECTOR_IMAGES = 250  # on which the measurements are scored
_IMAGE_SIZE = 200  # pixels


def write_training_report(
    predictor: Predictor, run_path: Path, history: Sequence[Any], val: LabelledOutput, train: LabelledOutput | None
) -> None:
    """Write the metrics, the detectors' graph and the report into the predictor's directory.

    The report is titled after `run_path`.
    """
    detector_rows = _validate_detectors(predictor, val)
    scores, page = _render_report(predictor, run_path, history, detector_rows, val, train, "validation")
    metrics = {"history": history, "validation": scores, "detectors": detector_rows}
    if source_scores := score_sources(predictor.create_postprocessor(), val):
        metrics["sources"] = source_scores
    if detector_rows:
        with atomic_write(predictor.directory.detectors_path) as temporary_path:
            temporary_path.write_bytes(detectors.to_turtle(detector_rows))
    else:
        predictor.directory.detectors_path.unlink(missing_ok=True)  # of an interrupted run with another model
    write_text(predictor.directory.metrics_path, _format_metrics(metrics))
    write_text(predictor.directory.report_path, page)


def _format_metrics(metrics: dict[str, Any]) -> str:
    """Return indented JSON, with each row of a confusion matrix on one line."""
    return re.sub(r"\[\n[\d\s,]+\]", lambda row: "".join(row[0].split()), json.dumps(metrics, indent=1)) + "\n"


def _validate_detectors(predictor: Predictor, val: LabelledOutput) -> list[dict[str, Any]]:
    """Return each detector's validation as JSON values: the validated ones first, by descending AUROC."""
    runner, samples = predictor.runner, val.samples[:: 1 + len(val.samples) // _MAX_DETECTOR_IMAGES]
    if not runner.interpreter.locates_regions:
        return []
    rows = [asdict(row) for row in runner.interpreter.validate_detectors(samples, runner.predict(samples))]
    for row in rows:
        row |= {key: None for key in ("auroc", "auroc_error") if row[key] is not None and math.isnan(row[key])}
    return sorted(rows, key=lambda row: (not row["validated"], -(row["auroc"] or 0), row["label"]))


def write_data_report(
    predictor: Predictor,
    data: str | Path,
    split: str | None,
    label_map: str | Path | None,
    out: Path,
    image_directory: str | Path = "",
) -> None:
    """Write a report on a `split` of `data` to `out`. Raises InputError for unusable data or an unusable `out`."""
    check_output_path(out, suffixes=[".html", ".htm"])
    run, samples = predictor.directory, read_run_dataset(predictor, data, image_directory)
    training_splits, metrics = run.read_splits(), run.read_metrics()

    def predict_split(candidates: Sequence[Sample], name: str | None, *, extras: bool) -> LabelledOutput:
        selected, evidence = select_labelled_samples(predictor, run.bundle, candidates, name, label_map)
        with predictor.runner.cache_activations():
            runner = predictor.runner
            output = runner.predict_for_metrics(selected) if extras else runner.predict(selected, extras=False)
        return LabelledOutput(selected, output, evidence)

    evaluated = predict_split(samples, split, extras=True)
    samples = images.fingerprint_or_raise(samples)
    training_samples = [sample for sample in samples if sample.label and training_splits.get(sample.digest) == "train"]
    train = predict_split(training_samples, "all", extras=False) if training_samples else None
    split_names = sorted({_SPLIT_NAMES[training_splits.get(sample.digest)] for sample in evaluated.samples})
    history, detector_rows = metrics["history"], metrics.get("detectors", [])
    _, page = _render_report(predictor, run.path, history, detector_rows, evaluated, train, " and ".join(split_names))
    write_text(out, page)


def _render_report(
    predictor: Predictor,
    run_path: Path,
    history: Sequence[Any],
    detector_rows: Sequence[dict[str, Any]],
    data: LabelledOutput,
    train: LabelledOutput | None,
    split_name: str,
) -> tuple[dict[str, Any], str]:
    postprocessor = predictor.create_postprocessor()
    decoder, scores = postprocessor.decoder, score_output(postprocessor, data.output, data.evidence)
    scores |= predictor.runner.interpreter.compute_metrics(data.samples, data.output)
    curves = {key: [(row["epoch"], row[key]) for row in history] for key in ("loss", "val_loss", "val_accuracy")}
    page = templates.render_template(
        "report/report.html",
        name=run_path.resolve().name,
        split_name=split_name,
        config=predictor.model.config.model_dump(),
        curves=curves,
        compute_axis_limit=_compute_axis_limit,
        scores=scores,
        detectors=detector_rows,
        class_rows=formatting.get_class_rows(scores),
        confusion=findings.summarize_confusion(scores["confusion"]),
        analysis=findings.ErrorAnalysis(decoder, data),
        weak_concepts=findings.find_weak_concepts(scores["concepts"]),
        constant_concepts=findings.find_constant_concepts(decoder),
        training_count=len(train.evidence) if train else 0,
        suspects=findings.find_suspect_labels(decoder, train) if train else [],
        encode_thumbnail=lambda path: pictures.encode_data_url(pictures.create_thumbnail(Sample(path), _IMAGE_SIZE)),
    )
    return scores, page


def _compute_axis_limit(value: float) -> float:
    """Return the smallest axis limit of at least `value` whose quarters are round numbers."""
    return next((limit for power in range(-3, 9) for step in (1, 2, 4) if (limit := step * 10.0**power) >= value), 1.0)
