"""Binds data labels that omit their crop, or that have a crop which the ontology's labels omit."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge import InputError
from bridge.theory.binding import apply_label_map
from bridge.theory.crop_ambiguity import complete_label_name, find_label_after_prefix
from bridge.theory.theory import Theory
from bridge.theory.types import Concept
from neural.data.labels import resolve_labels
from neural.runtime.progress import log
from neural.sample import Sample


def complete_label_map(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> dict[str, str]:
    """Return `mapping`, with rows for the unknown names that differ from a label's name only by the crop.

    `samples` are those of one data set. If their names omit the crop, it is assumed for all of them and a warning is
    logged, unless one of their labels excludes that crop.
    """
    distinct = [replace(sample, cells=()) for sample in {(s.label, s.subdirectories): s for s in samples}.values()]
    texts = _map_labels(bundle, distinct, mapping).values()
    names = {name for text in texts for name, _ in bundle.binder.parse_names(text)}
    unknown_names = sorted(name for name in names if not bundle.binder.is_known_name(name))
    rows = {name: label.iri for name in unknown_names if (label := find_label_after_prefix(bundle, name))}
    return _supply_crop(bundle, distinct, _add_rows(mapping, rows), unknown_names)


def _map_labels(bundle: Theory, samples: Sequence[Sample], mapping: Mapping[str, str]) -> dict[str, str]:
    return {s.label: apply_label_map(s.label, mapping) for s in resolve_labels(bundle, samples, mapping) if s.label}


def _add_rows(mapping: Mapping[str, str], rows: Mapping[str, str]) -> dict[str, str]:
    """Return the union of the maps. `rows` also apply to the classes of `mapping`."""
    return {**rows, **{label: apply_label_map(text, rows) for label, text in mapping.items()}}


def _supply_crop(
    bundle: Theory, samples: Sequence[Sample], mapping: dict[str, str], unknown_names: Sequence[str]
) -> dict[str, str]:
    matches = {name: match for name in unknown_names if (match := complete_label_name(bundle, name))}
    crops = [crop for _, crop in matches.values()]
    if len({crop.variable for crop in crops}) != 1:
        return mapping
    crop = crops[0]
    completed = _add_rows(mapping, {name: f"{label.iri};{crop.name}" for name, (label, _) in matches.items()})
    for label, text in _map_labels(bundle, samples, completed).items():
        parts = (name if sign > 0 else f"not {name}" for name, sign in bundle.binder.parse_names(text))
        if any(_get_crop_values(bundle, part, crop) == {-1} for part in parts):
            return mapping
        if len(_get_crop_values(bundle, text, crop)) > 1:
            completed[label] = f"{crop.name};{text}"
    if (bundle.table[:, crop.variable] <= 0).any():  # an ontology of one crop states it for all data
        reasons = ", ".join(f"{name!r} matches only {label.name!r}" for name, (label, _) in matches.items())
        log.warning(
            f"Assuming that all photos are of {crop.name}, because {reasons}. If they are not, give --labels a row "
            "for each such name, or use an ontology of their crop."
        )
    return completed


def _get_crop_values(bundle: Theory, text: str, crop: Concept) -> set[int]:
    """Return the values of `crop` in the diagnoses that `text` allows. The set is empty if `text` does not bind."""
    try:
        compatible = bundle.binder.find_compatible(bundle.binder.parse_label(text))
    except InputError:  # `encode_labels` reports it
        return set()
    return set(bundle.diagnosis_table[compatible, crop.variable].tolist())
