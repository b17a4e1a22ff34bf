"""Repeats a run's training with its corrections, and compares the two runs."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bridge.bundle import compile_source
from neural.models.registry import get_model_class
from neural.sample import CORRECTIONS_SOURCE, UNLABELLED_SOURCE, Sample
from ontoleaf.corrections import RunSource, list_correction_samples, open_run_directory
from ontoleaf.inference.evaluation import score_output, select_labelled_samples
from ontoleaf.run import Run
from ontoleaf.storage.run_directory import RunDirectory
from ontoleaf.workflows.training_data import LabelledSource, TrainingData, read_corrections
from ontoleaf.workflows.training_job import TrainingJob


def retrain(run: RunSource, out: str | Path) -> Run:
    """Train a new run in `out` with the images, splits, ontology and settings of `run`, and with its corrections.

    Raises:
        InputError: If `run` has no corrections, or its training images are no longer where they were.
    """
    directory, by_source = open_run_directory(run), defaultdict(list)
    added = read_corrections(directory)
    for sample in list_recorded_samples(directory):
        by_source[sample.source].append(sample)
    digests = {sample.digest for sample in added}
    corrections = [sample for sample in by_source.pop(CORRECTIONS_SOURCE, ()) if sample.digest not in digests] + added
    unlabelled, record = by_source.pop(UNLABELLED_SOURCE, []), directory.record
    paths = {source["name"]: source["path"] for source in record.get("sources", ())}
    parts = [LabelledSource(name, rows, record["labels"], paths.get(name, "")) for name, rows in by_source.items()]
    source, stored = directory.bundle.source, directory.read_settings()
    if directory.ontology_path.is_file():
        options = {"root": source["root"], "world": source["world"], "queries": directory.find_queries()}
        compiled = compile_source(directory.ontology_path, **options)
    else:
        compiled = compile_source(directory.bundle)
    settings = get_model_class(str(stored.get("model"))).Settings.restore(stored).model_dump(exclude={"landmarks"})
    settings |= {"folds": 0, "fold": 0, "device": "auto", "legacy_evidence": False}  # the recorded splits stay
    data = TrainingData(parts, unlabelled, corrections)
    return TrainingJob(data, compiled, None, directory.find_queries(), settings).train(Path(out))


def compare_runs(old: RunSource, new: RunSource) -> dict[str, Any]:
    """Return the accuracy of both runs on the same images, as `n`, `before`, `after` and `error`.

    `validation` is of the images that both runs validated on. `corrections` is of the photos that were corrected in
    `old`, which `new` was trained on, so it shows whether they were learnt and not how well `new` generalises. A key
    without images is None. `error` is the standard error of `after`.
    """
    runs = [Run(open_run_directory(run).path) for run in (old, new)]
    new_splits = runs[1].directory.read_splits()
    validation = [s for s in list_recorded_samples(runs[0].directory) if s.split == new_splits.get(s.digest) == "val"]
    groups = {"validation": validation, "corrections": list_correction_samples(runs[0])}
    return {name: _compare_accuracy(runs, samples) if samples else None for name, samples in groups.items()}


def _compare_accuracy(runs: Iterable[Run], samples: list[Sample]) -> dict[str, float]:
    scores = []
    for run in runs:
        predictor = run.predictor
        selected, evidence = select_labelled_samples(predictor, run.bundle, samples, "all", None)
        with predictor.runner.cache_activations():
            output = predictor.runner.predict(selected, extras=False)
        scores.append(score_output(predictor.create_postprocessor(), output, evidence))
    before, after = scores
    return {"n": after["n"], "before": before["accuracy"], "after": after["accuracy"], "error": after["accuracy_error"]}


def list_recorded_samples(directory: RunDirectory) -> list[Sample]:
    """Return the samples in the run's `splits.csv`, whose relative paths start from where it was trained."""
    base = Path(directory.record.get("working_directory", ""))

    def create_sample(row: dict[str, str]) -> Sample:
        aux, mask = (base / row[column] if row.get(column) else None for column in ("aux", "mask"))
        fields: Any = {"source": row.get("source", ""), "origin": str(directory.splits_path), "digest": row["sha256"]}
        return Sample(base / row["image"], row["label"], row["split"], "", aux, mask, **fields)

    return list(map(create_sample, directory.read_split_rows()))
