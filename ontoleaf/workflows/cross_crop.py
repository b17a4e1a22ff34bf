"""`cross-crop`: leave-one-crop-out evaluation, which tests whether diseases are recognised on an unseen crop."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import harmonic_mean, mean
from typing import Any

import numpy as np
import torch

from bridge import Bundle, InputError
from bridge.bundle import compile_source
from kg import Source
from kg.utils.errors import import_extra
from kg.utils.files import format_csv, write_text
from neural.config import merge_settings
from neural.data import images, labels, lighting
from neural.runtime.distributed import DistributedContext
from neural.runtime.progress import log
from neural.sample import Sample
from ontoleaf.inference.evaluation import score_output
from ontoleaf.run import Run
from ontoleaf.visualization import figures
from ontoleaf.workflows.outputs import claim_output_directory, load_or_compute
from ontoleaf.workflows.training_job import TrainingJob

_MAX_PLOTTED_POINTS = 2000


def cross_crop(
    data: str | Path,
    *,
    ontology: Source | Bundle,
    out: str | Path,
    crops: Sequence[str] = (),
    root: str | None = None,
    labels: str | Path | None = None,
    queries: str | Path | None = None,
    low_light: bool = True,
    config: str | Path | Mapping[str, Any] | None = None,
    **overrides: Any,
) -> list[dict[str, Any]]:
    """Hold out each crop in turn, train on the others, and evaluate on both. Repeat the call to resume.

    The other arguments are those of `train`.

    Args:
        out: The output directory, for one run per crop and `summary.csv`.
        crops: The crops to hold out. By default, each crop that shares a disease with another.
        low_light: Also evaluate on darkened copies of the held-out images.

    Returns:
        A row of scores for each held-out crop, and a row of their means if there are several.

    Raises:
        InputError: If the input is invalid or a crop shares no disease. Both are checked before any training.
    """
    import_extra("sklearn", "crops")
    output_directory, context = Path(out), DistributedContext.detect()
    compiled, settings = compile_source(ontology, root=root, queries=queries), merge_settings(config, overrides)
    create_job, settings = partial(TrainingJob, data, compiled, labels, queries), settings | {"by_disease": True}
    selected_crops = _select_crops(create_job(settings), [crops] if isinstance(crops, str) else crops)
    jobs = {crop: create_job(settings | {"hold_out": crop}) for crop in selected_crops}
    run_paths = {crop: output_directory / re.sub(r"[^\w+-]+", "-", crop) for crop in jobs}

    def prepare_output() -> None:
        marker_text = json.dumps({"crops": list(jobs)}, indent=1)
        claim_output_directory("cross-crop", output_directory / "cross-crop.json", marker_text)
        for crop, job in jobs.items():
            job.check_output_directory(run_paths[crop])

    context.run_on_rank_zero(prepare_output)
    rows = []
    for crop, job in jobs.items():
        log.info(f"Holding out {crop}")
        run = job.train(run_paths[crop], reuse=True)
        path, compute = run.directory.get_cross_crop_path(low_light), partial(_compute_scores, run, job, low_light)
        scores = context.run_on_rank_zero(partial(load_or_compute, path, compute), share=True)
        rows.append({"held_out": crop, **(scores or {})})
    means = {key: mean(row[key] for row in rows) for key in rows[0] if all(type(r.get(key)) is float for r in rows)}
    if len(rows) > 1:
        rows.append({"held_out": "mean", **means})
    context.run_on_rank_zero(lambda: write_text(output_directory / "summary.csv", format_csv(rows)))
    return rows


def _get_disease_sets(job: TrainingJob, samples: Sequence[Sample]) -> list[set[int]]:
    rows = labels.encode_labels(job.bundle, samples, job.label_map)[:, : len(job.bundle.labels)]
    return [set(np.flatnonzero(row > 0).tolist()) for row in rows]


def _select_crops(job: TrainingJob, requested: Sequence[str]) -> list[str]:
    trained: dict[str, set[int]] = {sample.crop: set() for sample in job.samples if sample.crop}
    present = {crop: set[int]() for crop in trained}
    for sample, diseases in zip(job.samples, _get_disease_sets(job, job.samples), strict=True):
        if sample.crop:
            present[sample.crop] |= diseases - job.bundle.healthy
            trained[sample.crop] |= diseases if sample.split == "train" else set()
    if len(trained) < 2:
        description = f"only one crop, {next(iter(trained))}" if trained else "no label with a crop in the ontology"
        raise InputError(f"The data has {description}. cross-crop needs at least two crops.")
    sharing = [crop for crop in present if any(present[crop] & trained[other] for other in trained if other != crop)]
    selected = list(dict.fromkeys(job.bundle.resolve_crop_name(name) for name in requested)) or sorted(sharing)
    for crop in selected or sorted(present):
        if crop not in present:
            raise InputError(f"The data has no image of {crop}.")
        if crop not in sharing:
            names = ", ".join(job.bundle.labels[disease].name for disease in sorted(present[crop])) or "it has none"
            raise InputError(
                f"The diseases of {crop} ({names}) occur on no other crop in the data, so a model can't learn them "
                "elsewhere. Labels are one disease if they are subclasses of one class marked ol:diseaseName."
            )
    return selected


def _compute_scores(run: Run, job: TrainingJob, low_light: bool) -> dict[str, Any]:
    predictor, bundle = run.predictor, job.bundle
    postprocessor = predictor.create_postprocessor()
    trained = set(predictor.model.head.competing.nonzero()[:, 0].tolist())
    seen = [sample for sample in job.used_samples if sample.split == "test" and sample.label]
    held_out = [sample for sample in job.held_out_samples if sample.split != "val" and sample.label]
    disease_sets = _get_disease_sets(job, held_out)
    unseen = [s for s, diseases in zip(held_out, disease_sets, strict=True) if diseases and diseases <= trained]
    if not seen or not unseen:
        raise InputError(f"There is no test image of {'the held-out crop' if seen else 'the other crops'} to score.")
    unscored_count = len(held_out) - len(unseen)
    scores: dict[str, Any] = {"n_seen": len(seen), "n_unseen": len(unseen), "n_unscored": unscored_count}
    crop_names = {variable: str(bundle.concepts_by_variable[variable][0]) for variable in bundle.crops}

    def evaluate_samples(samples: Sequence[Sample], *names: str) -> torch.Tensor:
        """Store the accuracy under `names`, without and with the crop given. Returns the embeddings [N, D]."""
        with predictor.runner.cache_activations():
            output = predictor.runner.predict(samples)
        evidence = torch.from_numpy(labels.encode_labels(bundle, samples, job.label_map))
        given = [";".join(name for variable, name in crop_names.items() if row[variable] > 0) for row in evidence]
        for name, statements in zip(names, ([""] * len(samples), given), strict=False):
            scores[name] = score_output(postprocessor, output, evidence, statements)["accuracy"]
        return output.embedding

    embeddings = [evaluate_samples(seen, "seen", "seen_given"), evaluate_samples(unseen, "unseen", "unseen_given")]
    scores["unseen_error"] = (scores["unseen"] * (1 - scores["unseen"]) / len(unseen)) ** 0.5
    scores["harmonic"] = float(harmonic_mean([scores["seen"], scores["unseen"]]))
    if low_light:
        with tempfile.TemporaryDirectory() as temporary_directory:
            copies = lighting.write_low_light_copies(unseen, Path(temporary_directory), job.config.image_size)
            evaluate_samples(images.fingerprint_or_raise(copies), "low_light")
    disease_sets = _get_disease_sets(job, [*seen, *unseen])
    names = [" + ".join(bundle.labels[index].name for index in sorted(diseases)) for diseases in disease_sets]
    crops = [sample.crop for sample in seen] + [f"{sample.crop} (held out)" for sample in unseen]
    step = 1 + len(names) // _MAX_PLOTTED_POINTS
    colourings = {"disease": names[::step], "crop": crops[::step]}
    figure = figures.create_embedding_figure(torch.cat(embeddings)[::step].numpy(), colourings)
    figures.save_figure(figure, run.directory.embedding_plot_path)
    return scores | _measure_crop_decodability(embeddings[0].numpy(), crops[: len(seen)], names[: len(seen)])


def _measure_crop_decodability(embeddings: Any, crops: Sequence[str], diseases: Sequence[str]) -> dict[str, Any]:
    """Return the accuracy of predicting the crop from `embeddings` [N, D] linearly, and from the disease alone."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.model_selection import KFold, cross_val_score

    if len(set(crops)) < 2 or min(map(crops.count, set(crops))) < 3:
        return {"crop_decodability": None, "crop_from_disease": None}
    probe = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1)
    accuracy = cross_val_score(probe, embeddings, crops, cv=KFold(5, shuffle=True, random_state=0)).mean()
    pairs = list(zip(diseases, crops, strict=True))
    majority_count = sum(max(pairs.count((disease, crop)) for crop in set(crops)) for disease in set(diseases))
    return {"crop_decodability": float(accuracy), "crop_from_disease": majority_count / len(pairs)}
