"""`train`: from images and an ontology to a run directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from bridge import Bundle, InputError
from bridge.bundle import compile_source
from kg import Source
from neural.config import DEFAULT_MODEL, merge_settings
from neural.data import sources
from neural.models.registry import register_model
from neural.runtime.distributed import DistributedContext
from ontoleaf.corrections import RunSource, open_run_directory
from ontoleaf.run import Run
from ontoleaf.workflows.run_output import replace_run, select_output_path
from ontoleaf.workflows.training_data import LabelMapPaths, TrainingData
from ontoleaf.workflows.training_job import TrainingJob, resolve_config


def train(
    data: sources.DataSource | Sequence[sources.DataSource],
    *more_data: sources.DataSource,
    ontology: Source | Bundle,
    out: str | Path,
    root: str | None = None,
    labels: LabelMapPaths = None,
    unlabelled: str | Path | None = None,
    corrections: RunSource | None = None,
    queries: str | Path | None = None,
    world: str = "closed",
    download: bool = False,
    config: str | Path | Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **overrides: Any,
) -> Run:
    """Train a model and return its run. Repeat the call to resume an interrupted run.

    Args:
        data: A directory of class directories, a table with the columns `image` and `label`, an annotation export, a
            DataFrame or a torch Dataset. Several data sets, as a list or as further arguments, train one model.
        ontology: An ontology file, a bundle, a shipped ontology's name or a SPARQL endpoint's URL.
        out: The run directory.
        root: The class whose descendants are the labels.
        labels: A CSV file of `label,class` that maps the data's labels to ontology classes, or a list with such a
            file or None for each data set.
        unlabelled: A directory of photos from the place of use, to adapt to. A subdirectory may name their crop.
        corrections: A run whose corrections join the training images.
        queries: A directory of additional SPARQL queries.
        world: `closed` assumes that a concept which a label does not list is false. `open` leaves it unknown.
        download: Download imported ontologies that are not on disk.
        config: Settings, as a YAML file or a mapping.
        overwrite: Replace a finished run in `out`, with its predictions and corrections, once training has succeeded.
        **overrides: Settings that override `config`, such as `model="finetune"`. `model` may be a `Model` subclass.

    Raises:
        InputError: If the input is invalid, or `out` contains anything but an unfinished run of the same call.
    """
    context, settings = DistributedContext.detect(), merge_settings(config, overrides)
    settings["model"] = register_model(settings.get("model", DEFAULT_MODEL))
    path = cast(Path, context.run_on_rank_zero(lambda: select_output_path(Path(out), overwrite), share=True))
    if overwrite and corrections and open_run_directory(corrections).path.resolve() == Path(out).resolve():
        raise InputError(f"Overwriting {out} would delete the corrections that it is to learn from. Choose a new run.")
    compiled = compile_source(ontology, root=root, queries=queries, world=world, download=download)
    datasets = [*data, *more_data] if isinstance(data, list | tuple) and _is_source_list(data) else [data, *more_data]
    options = resolve_config(settings).get_read_options()
    inputs = TrainingData.read(datasets, labels, unlabelled=unlabelled, corrections=corrections, **options)
    run = TrainingJob(inputs, compiled, None, queries, settings).train(path, reuse=path != Path(out))
    if path == Path(out):
        return run
    context.run_on_rank_zero(lambda: replace_run(path, Path(out)))
    return Run(out)


def _is_source_list(items: Sequence[Any]) -> bool:
    """Return False for a list of (image, label) pairs, which is one data set."""
    return not any(isinstance(item, tuple | list | dict) for item in items[:1])
