"""Decides what a data label means if it omits the crop, or names one that the ontology's labels omit."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from bridge.theory.types import Concept, Label, Table
from kg.owl.names import normalize_name
from kg.rdf.namespaces import HEALTHY, get_local_name
from kg.utils.errors import InputError

if TYPE_CHECKING:
    from bridge.theory.theory import Theory


class CropAmbiguityCheck:
    """Detects data labels that would imply a crop by accident."""

    def __init__(self, bundle: "Theory") -> None:
        self._bundle = bundle
        rows = [row for row in bundle.query_rows.get("diseases", ()) if "crop" in row]
        self._crops = {
            concept.variable: concept
            for row in rows
            for concept in bundle.find_concepts({"property": row.get("property", ""), "concept": row["crop"]})
            if not (bundle.table[:, concept.variable] > 0).all()  # an ontology of one crop states it for all data
        }
        properties = {concept.property for concept in self._crops.values()}
        self._crop_variables = {concept.variable for concept in bundle.concepts if concept.property in properties}
        self._hosts = defaultdict(set)
        for row in bundle.query_rows.get("hosts", ()):
            self._hosts[row.get("disease")].add(row.get("crop"))

    def check_label(self, text: str, variables_by_name: Mapping[str, int], compatible: Table) -> None:
        """Raise InputError if the label `text` implies a crop that it does not name.

        Args:
            text: The data label.
            variables_by_name: The variable of each positive part of `text`.
            compatible: [diagnoses] mask of those that `text` allows.
        """
        bundle, diagnoses = self._bundle, np.flatnonzero(compatible)
        for crop in self._crops.values() if variables_by_name else ():
            if (bundle.diagnosis_table[diagnoses, crop.variable] > 0).all() and not any(
                self._identifies_crop(name, variable, crop, diagnoses) for name, variable in variables_by_name.items()
            ):
                example = bundle.diagnosis_name(int(diagnoses[0]))
                raise InputError(
                    f"{text!r} is ambiguous: it names no crop, and this ontology has it only on {crop.name} "
                    f"({example}). If the photos are of that crop, write or map it as '{crop.name};{text}'."
                )

    def _identifies_crop(self, name: str, variable: int, crop: Concept, diagnoses: Table) -> bool:
        bundle, key = self._bundle, normalize_name(name)
        if variable in self._crop_variables or any(normalize_name(text) in key for text in (crop.name, *crop.synonyms)):
            return True
        if variable >= len(bundle.labels):
            column = bundle.binder.resolve_column(name)
            if bundle.concepts[column].property and any(column in concept.broader for concept in bundle.concepts):
                return False  # a genus, say, has members on crops that the ontology does not list
            labels = (bundle.labels[label] for diagnosis in diagnoses for label in bundle.diagnoses[diagnosis])
            return all(self._hosts[label.iri] == {crop.filler} for label in labels)
        # A label's synonym identifies it, unless it is also part of a label's name on another crop.
        label = bundle.labels[variable]
        primary_keys = normalize_name(label.name), normalize_name(get_local_name(label.iri))
        if len(key) < 4 or not key.isalpha() or key in primary_keys:
            return True
        others = compress(bundle.labels, bundle.table[:, crop.variable] < 0)
        return not any(_contains_key(text, key) for other in others for text in (other.name, *other.synonyms))


def find_labels_containing(bundle: "Theory", name: str) -> list[Label]:
    """Return the labels that have `name` within their name or a synonym. A name of under 4 characters matches none."""
    key = normalize_name(name)
    return [
        label
        for label in (bundle.labels if len(key) >= 4 else ())
        if any(_contains_key(text, key) for text in (label.name, *label.synonyms))
    ]


def complete_label_name(bundle: "Theory", name: str) -> tuple[Label, Concept] | None:
    """Return the label and the crop for which `name` is the label's name without the crop, or None.

    No other label may have `name` within its names. In an ontology of several crops, the crop must also be the only
    host of the label's disease.
    """
    labels = find_labels_containing(bundle, name)
    if len(labels) != 1:
        return None
    label, rows = labels[0], bundle.query_rows
    keys = {normalize_name(text) for text in (label.name, *label.synonyms)}
    hosts = {row.get("crop") for row in rows.get("hosts", ()) if row.get("disease") == label.iri}
    crops = (
        crop
        for row in rows.get("diseases", ())
        if row["label"] == label.iri and "crop" in row
        for crop in bundle.find_concepts({"property": row.get("property", ""), "concept": row["crop"]})
        if hosts == {crop.filler} or (bundle.table[:, crop.variable] > 0).all()
    )
    for crop in crops:
        if any(normalize_name(f"{crop_name} {name}") in keys for crop_name in (crop.name, *crop.synonyms)):
            return label, crop
    return None


def find_label_after_prefix(bundle: "Theory", name: str) -> Label | None:
    """Return the label that `name` names after a first word, which may repeat, of a superclass of all labels.

    An ontology without crops names its crop only there: `Crop___Disease` is the label `Disease` under `CropDisease`.
    """
    table = bundle.table[[label.iri != HEALTHY for label in bundle.labels]]  # `with_healthy` adds that label
    prefixes = {
        normalize_name(concept.name.partition(" ")[0])
        for concept in bundle.concepts
        if not concept.property and (table[:, concept.variable] > 0).all()
    }
    while (match := re.fullmatch(r"(?s)([^\W_]+)[\s_-]+(.+)", name)) and normalize_name(match[1]) in prefixes:
        name = match[2]
        with suppress(InputError):
            if (variable := bundle.binder.resolve_variable(name)) < len(bundle.labels):
                return bundle.labels[variable]
    return None


def _contains_key(text: str, key: str) -> bool:
    """Return whether the normalized name `key` lies within one word of `text`, or starts where a word starts."""
    words = [normalize_name(word) for word in re.split(r"[\W_]+", text)]
    return any(key in word or "".join(words[index:]).startswith(key) for index, word in enumerate(words))
