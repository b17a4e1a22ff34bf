"""The samples of one run: several data sets, unlabelled photos and corrections, joined by the ontology."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from bridge import Bundle, InputError
from bridge.theory.binding import apply_label_map
from neural.data import labels, sources
from neural.data.crop_inference import complete_label_map
from neural.data.sources import DataSource
from neural.runtime.progress import log
from neural.sample import CORRECTIONS_SOURCE, UNLABELLED_SOURCE, Sample
from ontoleaf.corrections import RunSource, list_correction_samples, open_run_directory
from ontoleaf.inference.evaluation import translate_labels

LabelMapPaths = str | Path | Sequence[str | Path | None] | None


@dataclass(frozen=True)
class LabelledSource:
    """A data set with its own label map. `path` is empty for a Python object."""

    name: str
    samples: Sequence[Sample]
    label_map: Mapping[str, str]
    path: str = ""


@dataclass(frozen=True)
class TrainingData:
    """The samples that a run is trained on, before they are bound to an ontology.

    Attributes:
        unlabelled: Photos from the place of use. The `subdirectories` of one may name its crop.
        corrections: Samples whose labels need no map. They replace any other copy of their photos.
    """

    sources: Sequence[LabelledSource]
    unlabelled: Sequence[Sample] = ()
    corrections: Sequence[Sample] = ()

    @classmethod
    def read(
        cls,
        data: Sequence[DataSource],
        label_maps: LabelMapPaths = None,
        *,
        unlabelled: str | Path | None = None,
        corrections: RunSource | None = None,
        **options: Any,
    ) -> Self:
        """List the samples. `options` go to `read_dataset`. Raises InputError if any input is invalid.

        `label_maps` is one file for all of `data`, or a sequence with a file or None for each data set.
        """
        paths = [label_maps] if isinstance(label_maps, str | os.PathLike | None) else list(label_maps)
        if not data or len(paths) not in (1, len(data)):
            counts = f"{len(data)} data sets and {len(paths)} label maps"
            raise InputError(f"There are {counts}. Give a data set, and one map for all or one for each.")
        parts = [
            LabelledSource(name, sources.read_dataset(item, **options), labels.read_label_map(path), get_path(item))
            for name, item, path in zip(_create_names(data), data, paths * len(data), strict=False)
        ]
        photos = _list_unlabelled_samples(Path(unlabelled)) if unlabelled else ()
        return cls(parts, photos, read_corrections(corrections) if corrections else ())

    @property
    def label_map(self) -> dict[str, str]:
        """The rows of the label maps that hold for every data set that has such a label."""
        merged: dict[str, str] = {}
        for source in self.sources:
            merged |= source.label_map
        for source in self.sources if len(self.sources) > 1 else ():
            texts = {text for sample in source.samples for text in (sample.label, *sample.label.split(";"))}
            texts |= source.label_map.keys()
            differing = {t for t in texts if apply_label_map(t, merged) != apply_label_map(t, source.label_map)}
            merged = {key: name for key, name in merged.items() if not any(_maps_text(key, t) for t in differing)}
        return merged

    def complete_label_maps(self, bundle: Bundle) -> Self:
        """Return a copy in which each data set's map is extended by `complete_label_map`."""
        parts = [replace(s, label_map=complete_label_map(bundle, s.samples, s.label_map)) for s in self.sources]
        return replace(self, sources=parts)

    def list_samples(self, bundle: Bundle) -> list[Sample]:
        """Return all samples with their `source`, and with labels that bind to `bundle` under `label_map`."""
        samples, shared_map = list[Sample](), self.label_map
        for source in self.sources:
            samples += [
                replace(sample, source=source.name, group=sample.group and f"{source.name}/{sample.group}")
                for sample in translate_labels(bundle, source.samples, source.label_map, shared_map)
            ]
        crops = {names: _find_crop(bundle, names, shared_map) for names in {s.subdirectories for s in self.unlabelled}}
        for sample in self.unlabelled:
            label = sample.label or crops[sample.subdirectories]
            samples.append(replace(sample, label=label, subdirectories=(), split="train", source=UNLABELLED_SOURCE))
        return samples + [replace(sample, split="train", source=CORRECTIONS_SOURCE) for sample in self.corrections]

    def describe_sources(self) -> list[dict[str, Any]]:
        """Return the `name`, the `path` and the own `labels` of each data set, for `run.json`."""
        return [{"name": source.name, "path": source.path, "labels": source.label_map} for source in self.sources]


def get_path(data: DataSource) -> str:
    """Return the absolute path of `data`, or an empty string for a Python object."""
    return os.path.abspath(data) if isinstance(data, str | os.PathLike) else ""


def read_corrections(run: RunSource) -> list[Sample]:
    """Return the samples of the corrections of `run`. Raises InputError if it has none."""
    directory = open_run_directory(run)
    if not (samples := list_correction_samples(directory)):
        raise InputError(f"{directory.path} has no corrections. Add some with `ontoleaf correct` or in the workbench.")
    return samples


def remove_redundant_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the bound `samples` without the unlabelled photos that are also labelled, or whose crop is not trained."""
    labelled = [sample for sample in samples if sample.source != UNLABELLED_SOURCE and sample.label]
    digests, diagnoses = {sample.digest for sample in labelled}, set().union(*{s.diagnoses for s in labelled})
    kept, foreign = [], Counter[str]()
    for sample in samples:
        if sample.source == UNLABELLED_SOURCE and sample.label and diagnoses.isdisjoint(sample.diagnoses):
            foreign[sample.label] += 1
        elif sample.source != UNLABELLED_SOURCE or sample.digest not in digests:
            kept.append(sample)
    if foreign:
        log.warning(f"Left out {foreign.total()} unlabelled photos: no labelled image is of {', '.join(foreign)}.")
    return kept


def _maps_text(key: str, text: str) -> bool:
    return apply_label_map(text, {key: "\0"}) != text


def _create_names(data: Sequence[DataSource]) -> list[str]:
    """Return distinct short names. A single data set needs none."""
    paths = [get_path(item) for item in data]
    if repeated := [path for path, count in Counter(filter(None, paths)).items() if count > 1]:
        raise InputError(f"The data set {repeated[0]} is given twice.")
    names = [Path(path).stem or sources.describe_source(item) for path, item in zip(paths, data, strict=True)]
    unique = [name if names.count(name) == 1 else f"{name} {index}" for index, name in enumerate(names, 1)]
    return unique if len(data) > 1 else [""]


def _list_unlabelled_samples(directory: Path) -> list[Sample]:
    if not directory.is_dir() or not (paths := sources.list_images(directory)):
        raise InputError(f"{directory}, given as unlabelled, is not a directory that holds images.")
    return [Sample(p, origin=str(p.parent), subdirectories=p.relative_to(directory).parts[:-1]) for p in paths]


def _find_crop(bundle: Bundle, names: Sequence[str], label_map: Mapping[str, str]) -> str:
    """Return the first of the directory `names` that is a crop, or an empty string. A disease's name is not used."""
    binder = bundle.binder
    for name in names:
        text = apply_label_map(name, label_map)
        if binder.is_known_name(text) and binder.is_certain(text) and not binder.is_class(text):
            return name
    return ""
