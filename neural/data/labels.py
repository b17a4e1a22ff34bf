"""Binds a data set's labels to a bundle."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from bridge import Bundle, InputError
from bridge.theory.binding import apply_label_map, find_mapped_class, normalize_separators
from bridge.theory.theory import Theory
from bridge.theory.types import Table
from bridge.utils import format_count, read_text
from neural.data.images import format_errors
from neural.data.layout import UNLABELED, is_batch_name
from neural.data.symptom_columns import append_symptom_cells
from neural.data.tables import parse_json, read_table
from neural.runtime.progress import log
from neural.sample import Sample

_IGNORE = "ignore"
LABEL_HINT = (
    "Add synonyms to the ontology, or give --labels a CSV file of label,class. There, the class `healthy` adds that "
    "class, `ignore` leaves the images out and `unlabelled` removes the label. Join several labels by ';'."
)
_SUBDIRECTORY_HINT = "A subdirectory B of A is a class unless named like batch_1 or a date. To ignore it, map A/B to A."


def read_label_map(path: str | Path | None) -> dict[str, str]:
    """Read a map of data labels to ontology names: a CSV file of `label,class` rows, or JSON. Raises InputError."""
    mapping: dict[str, str] = {}
    for origin, label, name in _list_label_pairs(Path(path)) if path else ():
        if not label or not name:
            raise InputError(f"{origin} needs both a label and a class.")
        if mapping.setdefault(label, name) != name:
            raise InputError(f"{origin}: {label!r} is mapped a second time, to another class.")
    return mapping


def _list_label_pairs(path: Path) -> list[tuple[str, str, str]]:
    """Return the origin, label and class of each entry. JSON is an object in either direction, or a list of names."""
    if path.suffix.lower() != ".json":
        return [(f"{path}, line {n}", row["label"], row["class"]) for n, row in read_table(path, ("label", "class"))]
    content = parse_json(read_text(path), path)
    content = content.get("id2label", content) if isinstance(content, dict) else content
    pairs = (
        [*content.items()] if isinstance(content, dict) else [*enumerate(content)] if isinstance(content, list) else []
    )
    if all(type(name) is int for _, name in pairs):
        pairs = [(index, name) for name, index in pairs]
    if not pairs or not all(isinstance(name, str) for _, name in pairs):
        raise InputError(f'{path} must map labels to classes, as {{"0": "healthy"}} does, or be a list of classes.')
    return [(f"{path}, key {label!r}", str(label).strip(), str(name).strip()) for label, name in pairs]


def add_healthy_label(bundle: Bundle, mapping: Mapping[str, str]) -> Bundle:
    """Return `bundle` with a label `healthy` added, if `mapping` refers to one and the ontology has none."""
    is_referenced = any(name.lower() in ("healthy", "ol:healthy") for name in mapping.values())
    return bundle.with_healthy() if is_referenced and not bundle.binder.is_known_name("healthy") else bundle


def resolve_labels(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> list[Sample]:
    """Return `samples` with each subdirectory appended to the label by `;`, or ignored if it is not a class.

    A subdirectory that may be a class but does not bind is appended too, so that `encode_labels` reports it. The cells
    of symptom columns are appended as statements. Samples whose label `mapping` maps to `ignore` are left out, and
    those that it maps to `unlabelled` lose their label.
    """

    def is_class(name: str) -> bool:
        return find_mapped_class(name, mapping) is not None or bundle.binder.is_class(name)

    @cache
    def resolve_label(label: str, subdirectories: tuple[str, ...]) -> str | None:
        first, separator, others = label.partition(";")
        if first and not _is_known_label(bundle, first, mapping):
            label = normalize_separators(first, is_class) + separator + others
        label = _append_subdirectories(bundle, label, subdirectories, mapping)
        parts = [part.strip().lower() for part in apply_label_map(label, mapping).split(";")] if mapping else []
        keywords = {part for part in parts if part in (_IGNORE, *UNLABELED) and not bundle.binder.is_known_name(part)}
        return None if _IGNORE in keywords else "" if keywords else label

    return [
        replace(sample, label=label, subdirectories=()) if sample.subdirectories or label != sample.label else sample
        for sample in _remove_wrappers(bundle, append_symptom_cells(bundle, samples, mapping), mapping)
        if (label := resolve_label(sample.label, sample.subdirectories)) is not None
    ]


def _is_known_label(bundle: Theory, name: str, mapping: Mapping[str, str]) -> bool:
    return find_mapped_class(name, mapping) is not None or bundle.binder.is_known_name(name)


def _append_subdirectories(bundle: Theory, label: str, names: Sequence[str], mapping: Mapping[str, str]) -> str:
    for name in names:
        if _is_class_directory(bundle, label, name, mapping):
            label = f"{label};{name}"
    return label


def _remove_wrappers(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> list[Sample]:
    """Remove the directories that enclose all of a data set and name no class, if a full diagnosis is below them."""

    def is_full_diagnosis(names: Sequence[str]) -> bool:
        try:
            text = apply_label_map(_append_subdirectories(bundle, names[0], names[1:], mapping), mapping)
            return bool(bundle.binder.find_compatible(bundle.binder.parse_label(text)).sum() == 1)
        except InputError:
            return False

    def count_wrappers(paths: Collection[tuple[str, ...]]) -> int:
        for depth in range(1, min(map(len, paths))):
            prefix, *others = {names[:depth] for names in paths}
            candidates = {
                prefix[-1],
                *(";".join(names[:end]) for names in paths for end in range(depth, len(names) + 1)),
            }
            if others or any(_is_known_label(bundle, name, mapping) for name in candidates):
                break
            if any(is_full_diagnosis(names[depth:]) for names in paths):
                return depth
        return 0

    paths_by_source = defaultdict(set)
    for sample in samples:
        if sample.label:
            paths_by_source[sample.source].add((sample.label, *sample.subdirectories))
    depths = {source: count_wrappers(paths) for source, paths in paths_by_source.items()}
    return [
        replace(s, label=s.subdirectories[depth - 1], subdirectories=s.subdirectories[depth:])
        if s.label and (depth := depths[s.source])
        else s
        for s in samples
    ]


def _is_class_directory(bundle: Theory, parent_label: str, name: str, mapping: Mapping[str, str]) -> bool:
    binder, joined_label = bundle.binder, f"{parent_label};{name}"
    if find_mapped_class(joined_label, mapping) is not None or binder.is_known_name(joined_label):
        return True
    parent_text, text = apply_label_map(parent_label, mapping), apply_label_map(name, mapping)
    binds = all(binder.is_known_name(part) for part, _ in binder.parse_names(text))
    try:
        diagnosis_count = binder.find_compatible(binder.parse_label(parent_text)).sum()
    except InputError:
        return not is_batch_name(name)
    parent_is_class = [binder.is_class(part) for part, _ in binder.parse_names(parent_text)]
    if parent_is_class and not any(parent_is_class):  # below a crop, 0 and 1 are as likely to be class indices
        return binds or not is_batch_name(name) or (name.isdigit() and len(name) < 4)
    if diagnosis_count == 1:  # only another class or a crop can change a full diagnosis
        return binds and not is_batch_name(name) and all(map(binder.is_certain, text.split(";")))
    return binds or not is_batch_name(name)


def list_bindings(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> list[dict[str, str | int]]:
    """Return a row per data label: `label`, `images` (a count) and `binds_to`. Raises as `encode_labels`."""
    samples = bind_samples(bundle, samples, mapping)
    diagnoses = {sample.label: sample.diagnoses for sample in samples}
    row_labels = {label: _remove_redundant_statements(bundle, label, mapping) for label in diagnoses}
    diagnoses = {row_labels[label]: indices for label, indices in diagnoses.items()}
    image_counts = Counter(row_labels[sample.label] for sample in samples)

    def describe_binding(label: str) -> str:
        names = [bundle.diagnosis_name(index) for index in sorted(diagnoses[label])[:3]]
        count = len(diagnoses[label])
        return names[0] if count == 1 else f"any of {count}: {', '.join(names)}{', ...' if count > 3 else ''}"

    return [
        {"label": label, "images": count, "binds_to": describe_binding(label) if label else "unlabelled"}
        for label, count in sorted(image_counts.items())
    ]


def _split_statements(bundle: Theory, label: str, mapping: Mapping[str, str]) -> tuple[str, list[str]]:
    """Split `label` into its leading part, and its trailing statements on concepts that are not certain."""
    parts, statements = label.split(";"), list[str]()
    while len(parts) > 1 and not bundle.binder.is_certain(apply_label_map(parts[-1], mapping)):
        statements.insert(0, parts.pop())
    return ";".join(parts), statements


def _remove_redundant_statements(bundle: Theory, label: str, mapping: Mapping[str, str]) -> str:
    """Return `label` without its trailing statements, if it has the same diagnoses without them."""
    binder, (base, _) = bundle.binder, _split_statements(bundle, label, mapping)
    try:
        masks = [binder.find_compatible(binder.encode_label(apply_label_map(text, mapping))) for text in (label, base)]
    except InputError:
        return label
    return base if np.array_equal(masks[0], masks[1]) else label


def log_symptom_counts(bundle: Theory, samples: Sequence[Sample]) -> None:
    """Log the number of the bound `samples` that state each symptom as present and as absent."""
    counts = Counter(statement for sample in samples for statement in sample.symptoms)
    lines = [
        f"\n  {bundle.concepts[column].name}: {counts[column, True]} present, {counts[column, False]} absent"
        for column in sorted({column for column, _ in counts})
    ]
    if lines:
        log.info(f"Images that state a symptom:{''.join(lines)}")


def encode_labels(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> Table:
    """Return the evidence [samples, variables]. Raises one InputError for all unknown or impossible labels."""
    rows: dict[str, Table] = {}
    errors: dict[str, str] = {}
    is_nested = any(sample.subdirectories for sample in samples)
    samples = resolve_labels(bundle, samples, mapping)
    for sample in samples:
        if sample.label not in rows and sample.label not in errors:
            try:
                rows[sample.label] = bundle.binder.encode_label(apply_label_map(sample.label, mapping))
            except InputError as error:
                errors[sample.label] = f"{sample.origin}: {error}"
    if errors:
        hint = f"{LABEL_HINT}\n{_SUBDIRECTORY_HINT}" if is_nested else LABEL_HINT
        raise InputError(f"{format_errors([*errors.values()])}\n{hint}")
    if not samples:
        raise InputError(f"The label map maps every label to `{_IGNORE}`, so no image is left.")
    return np.stack([rows[sample.label] for sample in samples])


def translate_label_map(
    original: Theory, ablated: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]
) -> dict[str, str]:
    """Return a label map for `ablated`, which is `original` with its concepts dropped or shuffled.

    A label that determines one diagnosis maps to that diagnosis. Any other is kept if it still binds, and otherwise
    becomes unlabelled. Trailing statements also get rows of their own, so that other data may combine them differently.
    """

    def translate_label(text: str) -> str:
        text = apply_label_map(text, mapping)
        row = original.binder.encode_label(text)
        if len(indices := np.flatnonzero(original.binder.find_compatible(row))) == 1:
            crops = [str(original.concepts_by_variable[v][0]) for v in original.crops if row[v] > 0]
            text = ";".join([*(original.labels[label].iri for label in original.diagnoses[indices[0]]), *crops])
        try:
            ablated.binder.encode_label(text)
        except InputError:
            return ""
        return text

    texts = sorted({sample.label for sample in resolve_labels(original, samples, mapping)} - {""})
    result = {text: translate_label(text) for text in texts}
    for base, statements in (_split_statements(original, text, mapping) for text in texts):
        if statements:
            with suppress(InputError):  # `base` alone may imply a crop by accident
                result.setdefault(base, translate_label(base))
        for statement in statements:
            name = re.sub(r"(?i)^not\s+", "", statement.strip())
            for text in (name, f"not {name}"):
                result.setdefault(text, "")
    return result


def log_ignored_count(image_count: int) -> None:
    """Log that `resolve_labels` left out `image_count` images, unless that is 0."""
    if image_count:
        log.info(f"Left out {format_count(image_count, 'image')} whose label is mapped to `{_IGNORE}`.")


def bind_samples(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> list[Sample]:
    """Return `samples` with `label` resolved, and with `diagnoses`, `crop` and `symptoms` set from `bundle`."""
    listed = append_symptom_cells(bundle, samples, mapping)
    rows, samples = encode_labels(bundle, listed, mapping), resolve_labels(bundle, listed, mapping)
    log_ignored_count(len(listed) - len(samples))
    fields: dict[str, dict[str, Any]] = {}
    for label, row in {sample.label: row for sample, row in zip(samples, rows, strict=True)}.items():
        crops = [bundle.concepts_by_variable[variable][0].name for variable in bundle.crops if row[variable] > 0]
        diagnoses = frozenset(np.flatnonzero(bundle.binder.find_compatible(row)).tolist())
        symptoms = tuple(bundle.binder.parse_statements(apply_label_map(label, mapping)))
        fields[label] = {"crop": crops[0] if len(crops) == 1 else "", "diagnoses": diagnoses, "symptoms": symptoms}
    return [replace(sample, **fields[sample.label]) for sample in samples]
