"""`inspect`: checks data sets before training, without a network."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge import Bundle, InputError
from bridge.bundle import compile_source
from kg import Source
from neural.data import images, masks, sources
from neural.data import labels as label_binding
from neural.data.crop_inference import complete_label_map
from neural.data.duplicates import DuplicateIndex
from neural.data.layout import is_batch_name
from neural.runtime.progress import log
from neural.sample import Sample

_SPLITS = ("train", "val", "test")
_MIN_TRAINING_IMAGES = 5  # of a label, below which there is a warning


def inspect(
    *data: sources.DataSource,
    ontology: Source | Bundle | None = None,
    root: str | None = None,
    labels: str | Path | None = None,
    queries: str | Path | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Check data sets as `train` reads them, and return what was found. A fault in the data is listed, not raised.

    The result has `ok`, `errors` and `warnings`; a row of counts for each of `datasets` and of `labels`; and the image
    paths of each set of `duplicates`, of `conflicts` (copies with contradictory labels) and of `leaks` (copies, similar
    images or a group in several splits). Copies are also sought between the data sets.

    Args:
        *data: The data sets, as for `train`.
        ontology: The ontology to bind the labels to. Without one, they are only counted.
        root: The class whose descendants are the labels.
        labels: A CSV or JSON file that maps the data's labels to ontology classes.
        queries: A directory of additional SPARQL queries.
        **options: The settings `image_column`, `label_column`, `image_directory` and `shapes`.

    Raises:
        InputError: If there is no data set, or the ontology or the label map is invalid.
    """
    if not data:
        raise InputError("inspect needs at least one data set.")
    if ontology is None and (root or labels or queries):
        raise InputError("root, labels and queries apply to an ontology, but none is given.")
    mapping, bundle = label_binding.read_label_map(labels), None
    if ontology is not None:
        bundle = label_binding.add_healthy_label(compile_source(ontology, root=root, queries=queries).bundle, mapping)
    inspection = _Inspection(bundle, mapping)
    with _capture_warnings() as warnings:
        for source in data:
            inspection.add_dataset(source, options)
    copies = _find_copies(inspection.readable)
    warnings += [*_list_count_warnings(inspection.label_rows), *_list_copy_warnings(copies)]
    rows = {"datasets": inspection.dataset_rows, "labels": inspection.label_rows}
    return {"ok": not inspection.errors, **rows, **copies, "errors": inspection.errors, "warnings": warnings}


class _Inspection:
    def __init__(self, bundle: Bundle | None, mapping: Mapping[str, str]) -> None:
        self.bundle, self.mapping = bundle, mapping
        self.errors: list[str] = []
        self.readable: list[Sample] = []
        self.dataset_rows: list[dict[str, Any]] = []
        self.label_rows: list[dict[str, Any]] = []

    def add_dataset(self, data: sources.DataSource, options: Mapping[str, Any]) -> None:
        name = sources.describe_source(data)
        try:
            samples = self._bind_labels(name, sources.read_dataset(data, **options))
        except InputError as error:
            self.errors.append(str(error))
            return
        labelled = [sample for sample in samples if sample.label]
        if not labelled:
            self.errors.append(f"{name} has no labelled image.")
        elif any(s.split for s in labelled) and (missing := next((s for s in labelled if not s.split), None)):
            self.errors.append(f"{missing.origin} has no split, though other rows have one.")
        readable, errors = images.fingerprint_samples(samples)
        lesion_images = list[Path]()

        def check_files(sample: Sample) -> None:
            if sample.aux and not sample.aux.is_file():
                raise InputError(f"{sample.aux}, the auxiliary image of {sample.image}, does not exist.")
            if sample.mask and masks.read_any_mask(sample.mask, sample.image).max() == masks.LESION:
                lesion_images.append(sample.image)

        self.errors += [*errors, *images.validate_samples(readable, check_files)[1]]
        self.readable += [replace(sample, group=sample.group and f"{name}/{sample.group}") for sample in readable]
        counts = {"unlabelled": len(samples) - len(labelled), "unreadable": len(errors)}
        counts |= {"masks": sum(bool(sample.mask) for sample in samples), "with_lesions": len(lesion_images)}
        counts |= {"aux": sum(bool(sample.aux) for sample in samples)}
        self.dataset_rows.append({"data": name, **_count_images(samples), **counts})

    def _bind_labels(self, name: str, samples: Sequence[Sample]) -> list[Sample]:
        """Add a row for each label, and return `samples`, bound as far as their labels are valid."""
        mapping = self.mapping
        if self.bundle:
            mapping = complete_label_map(self.bundle, samples, mapping)
            listed_count, samples = len(samples), label_binding.resolve_labels(self.bundle, samples, mapping)
            label_binding.log_ignored_count(listed_count - len(samples))
        samples_by_label, bound = defaultdict(list), []
        for sample in samples:
            label = ";".join([sample.label, *(part for part in sample.subdirectories if not is_batch_name(part))])
            samples_by_label[label].append(replace(sample, label=label, subdirectories=(), cells=()))
        samples_by_row, error_count = defaultdict[tuple[str, str], list[Sample]](list), len(self.errors)
        for label, members in samples_by_label.items():
            key = label, ""
            try:
                if self.bundle:
                    (binding,) = label_binding.list_bindings(self.bundle, members[:1], mapping)
                    key = str(binding["label"]), str(binding["binds_to"])
                    members[:] = label_binding.bind_samples(self.bundle, members, mapping)
            except InputError as error:
                self.errors.append(str(error).removesuffix(f"\n{label_binding.LABEL_HINT}"))
            samples_by_row[key] += members
            bound += members
        if len(self.errors) > error_count:
            self.errors[-1] += f"\n{label_binding.LABEL_HINT}"
        for (row_label, binds_to), members in sorted(samples_by_row.items()):
            row = {"data": name, "label": row_label, **_count_images(members), "binds_to": binds_to or None}
            self.label_rows.append(row)
        return bound


def _count_images(samples: Sequence[Sample]) -> dict[str, int]:
    counts = Counter(sample.split for sample in samples)
    return {"images": len(samples)} | {split: counts[split] for split in _SPLITS}


def _find_copies(samples: Sequence[Sample]) -> dict[str, list[list[str]]]:
    def group_samples(get_key: Callable[[Sample], str]) -> list[list[Sample]]:
        groups = defaultdict(list)
        for sample in samples:
            groups[get_key(sample)].append(sample)
        return [group for key, group in groups.items() if key and len(group) > 1]

    def list_paths(groups: Sequence[Sequence[Sample]]) -> list[list[str]]:
        return [list(paths) for paths in dict.fromkeys(tuple(str(s.image) for s in group) for group in groups)]

    index = DuplicateIndex(samples)
    duplicates = group_samples(index.get_copy_key)
    with _capture_warnings():
        conflicts = [
            group for group in duplicates if len(index.drop_label_conflicts(group, lambda _: False)) < len(group)
        ]
    related = [*group_samples(index.get_similarity_key), *group_samples(lambda sample: sample.group)]
    leaks = [group for group in related if len({sample.split for sample in group} - {""}) > 1]
    return {"duplicates": list_paths(duplicates), "conflicts": list_paths(conflicts), "leaks": list_paths(leaks)}


def _list_copy_warnings(copies: Mapping[str, Sequence[Sequence[str]]]) -> Iterator[str]:
    descriptions = {
        "duplicates": "Photos that occur more than once: {}. A generated split keeps their copies together.",
        "conflicts": "Photos that occur under contradictory labels: {}. Training leaves them out.",
        "leaks": "Sets of copies, similar images or groups that span splits: {}. Training keeps copies and groups "
        "only in the last split, but keeps all images that are merely similar.",
    }
    for key, description in descriptions.items():
        if groups := copies[key]:
            examples = (", ".join(paths[:3]) + (", ..." if len(paths) > 3 else "") for paths in groups[:3])
            yield "\n  ".join([description.format(len(groups)), *examples])


def _list_count_warnings(rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    counts = Counter[str]()
    for row in rows:
        if row["label"]:
            counts[row["binds_to"] or row["label"]] += row["images"] - row["val"] - row["test"]
    if rare := [f"{name} ({count})" for name, count in counts.items() if count < _MIN_TRAINING_IMAGES]:
        names = ", ".join(rare[:10]) + (", ..." if len(rare) > 10 else "")
        yield f"Labels with fewer than {_MIN_TRAINING_IMAGES} images to train on: {names}"


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings of the context in place of the log."""
    messages: list[str] = []

    def filter_record(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return record.levelno < logging.WARNING

    log.addFilter(filter_record)
    try:
        yield messages
    finally:
        log.removeFilter(filter_record)
