"""`experiment`: trains and evaluates each combination of config, seed and fold."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import product
from pathlib import Path
from statistics import mean, stdev
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from bridge import InputError
from bridge.bundle import compile_source
from kg.utils.errors import suggest_names
from kg.utils.files import format_csv, write_text
from neural.config import read_yaml, validate_schema
from neural.data import images, labels, sources
from neural.inference.metrics import ANSWER_SCORES, MASK_SCORES, SCORES
from neural.runtime.distributed import DistributedContext
from neural.runtime.progress import log
from neural.sample import Sample
from ontoleaf.run import Run
from ontoleaf.workflows.outputs import claim_output_directory, load_or_compute
from ontoleaf.workflows.result_tables import format_tables
from ontoleaf.workflows.training_job import TrainingJob

_METRICS = (*SCORES, *ANSWER_SCORES, *MASK_SCORES)


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class _Evaluation(_StrictModel):
    data: str | None = None
    split: str | None = None
    labels: str | None = None
    given: str = ""
    unseen: bool = False


class _Inputs(_StrictModel):
    """The inputs that a plan sets for all configs. Each config may override them."""

    data: str | None = None
    ontology: str | None = None
    root: str | None = None
    labels: str | None = None
    queries: str | None = None
    world: str = "closed"


class _Plan(_Inputs):
    settings: dict[str, Any] = {}
    configs: dict[str, dict[str, Any] | None] = Field({"default": None}, min_length=1)
    baseline: str | None = None
    seeds: list[int] = []
    folds: int = Field(0, ge=0)
    evaluate: dict[str, _Evaluation | None] = Field({"test": None}, min_length=1)
    metrics: list[str] = ["accuracy", "macro_f1", "violations"]


class _Trial(NamedTuple):
    config: str
    directory: str
    data: str
    job: TrainingJob


def experiment(plan: str | Path | Mapping[str, Any], out: str | Path) -> list[dict[str, Any]]:
    """Train and evaluate each config of a plan for every seed and fold. Repeat the call to resume.

    Args:
        plan: A YAML file, or its content as a mapping. Paths in a file are relative to that file.
        out: The output directory, for the runs, `results.csv`, `summary.csv`, and the tables `summary.md` and
            `summary.tex`. These compare each config with the plan's `baseline`, by default its first config.

    Returns:
        A row for each config and evaluation, with each metric's mean and standard deviation (`<metric>_sd`).

    Raises:
        InputError: If the plan is invalid or `out` contains other files. Both are checked before any training.
    """
    base_path, content = (Path(), plan) if isinstance(plan, Mapping) else (Path(plan).parent, read_yaml(plan))
    parsed, output_directory = validate_schema(_Plan, content, "a key of a plan", _Evaluation), Path(out)
    if unknown := [name for name in parsed.metrics if name not in _METRICS]:
        raise InputError(f"There is no metric {unknown[0]!r}.{suggest_names(unknown[0], _METRICS)}")
    baseline = parsed.baseline or next(iter(parsed.configs))
    if baseline not in parsed.configs:
        raise InputError(f"The baseline {baseline!r} is not a config.{suggest_names(baseline, parsed.configs)}")
    evaluations = {name: _resolve_paths(value or _Evaluation(), base_path) for name, value in parsed.evaluate.items()}
    trials, context = list(_create_trials(parsed, base_path)), DistributedContext.detect()
    results: list[dict[str, Any]] = []

    def prepare_output() -> None:
        for trial in trials:
            trial.job.check_output_directory(output_directory / "runs" / trial.directory)
        for trial, name in product({trial.config: trial for trial in trials}.values(), evaluations):
            _check_evaluation(trial, name, evaluations[name])
        plan_text = json.dumps(parsed.model_dump(mode="json"), indent=1)
        claim_output_directory("experiment", output_directory / "experiment.json", plan_text)

    def evaluate_trial(trial: _Trial, run: Run) -> list[dict[str, Any]]:
        config = trial.job.config
        for name, options in evaluations.items():
            scores = _evaluate_run(run, options | {"data": options["data"] or trial.data})
            row = {"config": trial.config, "evaluation": name, "seed": config.seed, "fold": config.fold}
            results.append(row | {key: scores[key] for key in ("n", *_METRICS) if key in scores})
        summary = _summarize_results(results, parsed.metrics)
        write_text(output_directory / "results.csv", format_csv(results))
        write_text(output_directory / "summary.csv", format_csv(summary))
        markdown, latex = format_tables(results, summary, parsed.metrics, baseline)
        write_text(output_directory / "summary.md", markdown)
        write_text(output_directory / "summary.tex", latex)
        return summary

    context.run_on_rank_zero(prepare_output)
    for number, trial in enumerate(trials, 1):
        log.info(f"[{number}/{len(trials)}] {trial.directory}")
        run = trial.job.train(output_directory / "runs" / trial.directory, reuse=True)
        summary = context.run_on_rank_zero(partial(evaluate_trial, trial, run), share=True)
    return summary or []


def _resolve_paths(options: BaseModel, base_path: Path) -> dict[str, Any]:
    """Return the fields of `options`, with relative paths resolved against `base_path`."""
    values = options.model_dump()
    for key in ("data", "labels", "queries", "ontology"):
        if values.get(key) and (key != "ontology" or (base_path / values[key]).exists()):
            values[key] = str(base_path / Path(values[key]).expanduser())
    return values


def _create_trials(plan: _Plan, base_path: Path) -> Iterator[_Trial]:
    compile_cached = cache(compile_source)
    directory_names = {name: re.sub(r"[^\w=+-]+", "-", name) for name in plan.configs}
    if len({*map(str.casefold, directory_names.values())}) < len(directory_names):
        raise InputError("Two configs have names that differ only in case or punctuation.")
    for name, config_values in plan.configs.items():
        values = plan.model_dump(include=set(_Inputs.model_fields)) | plan.settings | (config_values or {})
        input_values = {key: values.pop(key) for key in _Inputs.model_fields}
        inputs = _resolve_paths(validate_schema(_Inputs, input_values, ""), base_path)
        if not inputs["data"] or not inputs["ontology"]:
            raise InputError("A plan needs `data` and `ontology`.")
        compiled = compile_cached(inputs["ontology"], **{key: inputs[key] for key in ("root", "queries", "world")})
        for seed, fold in product(dict.fromkeys(plan.seeds) or [values.get("seed", 0)], range(plan.folds or 1)):
            settings = values | {"seed": seed} | ({"folds": plan.folds, "fold": fold} if plan.folds else {})
            job = TrainingJob(inputs["data"], compiled, inputs["labels"], inputs["queries"], settings)
            directory = f"{directory_names[name]}/seed-{seed}" + (f"-fold-{fold}" if plan.folds else "")
            yield _Trial(name, directory, inputs["data"], job)


def _check_evaluation(trial: _Trial, name: str, options: dict[str, Any]) -> None:
    bundle, mapping = trial.job.bundle, trial.job.label_map | labels.read_label_map(options["labels"])
    try:
        samples = images.fingerprint_or_raise(sources.read_dataset(options["data"] or trial.data))
        labels.encode_labels(bundle, samples, mapping)
        for part in options["given"].split(";"):
            if not bundle.binder.find_property_concepts(part):
                bundle.binder.parse_literals(part)
    except InputError as error:
        raise InputError(f"The evaluation {name!r} of {trial.config!r}: {error}") from None


def _get_sample_identity(sample: Sample) -> list[str]:
    digests = map(images.compute_file_digest, filter(None, (sample.aux, sample.mask)))
    cells = (f"{name}={value}" for name, value, _ in sample.cells)
    return [sample.digest, sample.label, sample.split, *sample.subdirectories, *digests, *cells]


def _evaluate_run(run: Run, options: dict[str, Any]) -> dict[str, Any]:
    """Return the metrics, which are cached in the run under a hash of all their inputs."""
    samples = images.fingerprint_or_raise(sources.read_dataset(options["data"]))
    settings = [options[key] for key in ("split", "given", "unseen")]
    key = json.dumps([settings, labels.read_label_map(options["labels"]), [*map(_get_sample_identity, samples)]])
    path = run.directory.get_evaluation_path(hashlib.sha256(key.encode()).hexdigest())
    return load_or_compute(path, lambda: run.evaluate(**options))


def _summarize_results(results: list[dict[str, Any]], metrics: list[str]) -> list[dict[str, Any]]:
    groups: defaultdict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for row in results:
        groups[row["config"], row["evaluation"]].append(row)
    summary = []
    for (config, evaluation), rows in groups.items():
        entry = {"config": config, "evaluation": evaluation, "runs": len(rows), "n": round(mean(r["n"] for r in rows))}
        for name in metrics:
            values = [row[name] for row in rows if row.get(name) is not None]
            entry |= {name: mean(values) if values else None, f"{name}_sd": stdev(values) if values[1:] else None}
        summary.append(entry)
    return summary
