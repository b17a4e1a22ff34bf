"""Resolves label texts to variables and evidence."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from pysat.solvers import Minisat22

from bridge.theory.crop_ambiguity import CropAmbiguityCheck, find_labels_containing
from bridge.theory.departures import DepartureEncoder, Statement
from bridge.theory.types import DEPARTURE, Concept, Table, remove_departures
from kg.owl.names import normalize_name
from kg.rdf.namespaces import get_local_name
from kg.utils.errors import InputError, suggest_names

if TYPE_CHECKING:
    from bridge.theory.theory import Theory


class Binder:
    """Resolves names, synonyms, CURIEs and IRIs to the variables of `bundle`."""

    def __init__(self, bundle: "Theory") -> None:
        self.bundle = bundle
        self._evidence: dict[str, Table] = {}
        self._iris: defaultdict[str, dict[int, str]] = defaultdict(dict)
        # A name is looked up among labels, then classes, then fillers, then fillers of nested restrictions,
        # then labels without the qualifier of their crop, as in `Crop_(qualifier)___Disease`.
        self._tiers: list[defaultdict[str, dict[int, str]]] = [defaultdict(dict) for _ in range(5)]
        self._suggestions: set[str] = set()
        self._soft_titles: set[str] = set()
        for variable, label in enumerate(bundle.labels):
            self._register_names(0, variable, label.iri, f"<{label.iri}>", [label.name, *label.synonyms])
            for name in label.synonyms:
                if (short_name := re.sub(r"\([^()]*\)(?=___)", "", name)) != name:
                    self._tiers[4][_get_label_key(short_name)][variable] = f"<{label.iri}>"
        self._crops = {
            normalize_name(str(row["name"])): concept.variable
            for row in bundle.query_rows.get("crops", ())
            for concept in bundle.find_concepts(row)
        }
        self._columns: dict[str, int] = {}
        for column, c in enumerate(bundle.concepts):
            tier = 1 if not c.property else 2 if c.concept == c.filler else 3
            inner = get_local_name(c.concept) if c.concept == c.filler else c.concept
            title = f"{get_local_name(c.property)} some {inner}" if c.property else f"<{c.concept}>"
            self._register_names(tier, c.variable, c.filler, title, [c.name, *c.synonyms, title, str(c), inner])
            self._columns[title] = column
            if not c.certain:
                self._soft_titles.add(title)

    def _register_names(self, tier: int, variable: int, iri: str, title: str, names: list[str]) -> None:
        self._suggestions.add(names[0])
        if iri and (tier < 3 or iri not in self._iris):
            self._iris[iri][variable] = title
        for name in filter(None, (get_local_name(iri), *names)):
            self._tiers[tier][_get_label_key(name)][variable] = title

    def _find_matches(self, text: str) -> dict[int, str]:
        if exact := self._iris.get(text.strip("<>")):
            return {v: title for v, title in exact.items() if v < len(self.bundle.labels)} or exact
        curie = re.fullmatch(r"(?!\d)[\w-]*:([\w.-]+)", text)
        keys = [_get_label_key(text), *([_get_label_key(curie[1])] if curie else [])]
        return next((tier[key] for key in keys for tier in self._tiers if key in tier), {})

    def is_known_name(self, text: str) -> bool:
        """Return whether `text` names at least one label or concept."""
        return bool(self._find_matches(text.strip()))

    def is_class(self, text: str) -> bool:
        """Return whether `text` names a label or a superclass of one, and not a filler such as a crop."""
        return any(title.startswith("<") for title in self._find_matches(text.strip()).values())

    def find_property_concepts(self, text: str) -> list[Concept]:
        """Return the concepts with the property `text` and a named filler, unless `text` names a class."""
        key = None if self.is_known_name(text) else normalize_name(text)
        named = (c for c in self.bundle.concepts if c.property and c.concept == c.filler)
        return [c for c in named if key in [*map(normalize_name, (c.property, get_local_name(c.property), c.relation))]]

    def is_certain(self, statement: str) -> bool:
        """Return whether `statement` is hard evidence: a label, a class, or a functional or certain property."""
        name = statement.strip() if self.is_known_name(statement) else _remove_negation(statement)
        return self._soft_titles.isdisjoint(self._find_matches(name).values())

    def resolve_variable(self, text: str) -> int:
        """Return the variable named `text`. Raises InputError if the name is unknown or ambiguous."""
        matches = self._find_matches(text.strip())
        if len(matches) > 1:
            raise InputError(f"{text!r} could be any of: {', '.join(sorted(matches.values()))}. Write one of those.")
        if not matches:
            hint = "" if self.bundle.concepts else " There are no concepts, only labels."
            if names := [repr(label.name) for label in find_labels_containing(self.bundle, text)]:
                listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
                hint += f" It is only part of the name of {listed}. Write or map it as the label that it means."
            else:
                hint += suggest_names(text, self._suggestions)
            raise InputError(f"{text!r} names no class that is a label or describes one.{hint}")
        return next(iter(matches))

    def resolve_column(self, text: str) -> int:
        """Return the index of the concept named `text`. Raises InputError unless it names exactly one."""
        variable = self.resolve_variable(text)
        title = self._find_matches(text.strip())[variable]
        if title not in self._columns:
            raise InputError(f"{text!r} is a label, not a concept.")
        return self._columns[title]

    def find_columns(self, text: str) -> list[int]:
        """Return the indices of the concepts that `text` may name. The list is empty for the name of a label."""
        titles = self._find_matches(text.strip()).items()
        return [self._columns[title] for variable, title in titles if variable >= len(self.bundle.labels)]

    def parse_statements(self, text: str) -> list[Statement]:
        """Return what the label `text` states of concepts that are not certain, ordered by the concept's index."""
        names = ((name, sign) for name, sign in self.parse_names(text) if self._is_observation(name))
        return sorted({(self.resolve_column(name), sign > 0) for name, sign in names})

    def _is_observation(self, name: str) -> bool:
        """Return whether an image may differ from its class in the concept `name`."""
        return not self.is_certain(name) and self.resolve_variable(name) not in self.bundle.crops

    def parse_literals(self, text: str) -> list[tuple[int, int]]:
        """Split a text such as `a;not b` into pairs of a variable and a sign, +1 or -1."""
        return [(self.resolve_variable(name), sign) for name, sign in self.parse_names(text)]

    def parse_names(self, text: str) -> list[tuple[str, int]]:
        """Split a text such as `a;not b` into pairs of a name and a sign. A label name may itself contain `;`."""
        parts = text.split(";")
        unknown = (i for i, part in enumerate(parts) if part.strip() and not self.is_known_name(_remove_negation(part)))
        for end in range(len(parts), max(next(unknown, len(parts)), 1), -1):
            prefix = ";".join(parts[:end])
            if any(variable < len(self.bundle.labels) for variable in self._find_matches(prefix)):
                return [(prefix, 1), *self.parse_names(";".join(parts[end:]))]
        names = []
        for part in filter(None, map(str.strip, text.split(";"))):
            negated = re.fullmatch(r"(?is)not\s+(.+)", part) if not self.is_known_name(part) else None
            names.append((negated[1], -1) if negated else (part, 1))
        return names

    def encode_label(self, text: str) -> Table:
        """As `parse_label`, and also raises InputError if `text` implies a crop by accident."""
        if text not in self._evidence:
            row = self.parse_label(text)
            names = {name: self.resolve_variable(name) for name, sign in self.parse_names(text) if sign > 0}
            names = {name: variable for name, variable in names.items() if row[variable] == 1}
            self._crop_check.check_label(text, names, self.find_compatible(row))
            self._evidence[text] = row
        return self._evidence[text]

    @cached_property
    def _crop_check(self) -> CropAmbiguityCheck:
        return CropAmbiguityCheck(self.bundle)

    @cached_property
    def _departures(self) -> DepartureEncoder:
        return DepartureEncoder(self.bundle)

    def parse_label(self, text: str) -> Table:
        """As `parse_query`, for the label of an image, whose statements may depart from its class.

        If no diagnosis fits all of `text`, its certain part selects the diagnoses, and the targets that its other
        statements change get the codes `DEPARTURE` and `NO_TARGET`. Raises InputError if the certain part is
        unsatisfiable, or if `text` contradicts itself.
        """
        names = self.parse_names(text)
        if (row := self._encode_names(names)) is not None:
            return row
        row = self._encode_or_raise(text, [(name, sign) for name, sign in names if not self._is_observation(name)])
        statements, compatible = self.parse_statements(text), self.find_compatible(row)
        if (column := self._departures.find_contradiction(statements)) is not None:
            raise InputError(
                f"{text!r} is impossible: it both implies and denies {self.bundle.concepts[column].name!r}."
            )
        class_rows, extended = self.bundle.diagnosis_table[compatible], row.copy()
        codes = self._departures.encode_targets(statements, class_rows)
        for column, truth in statements:  # one that every diagnosis allows remains a constraint
            variable, sign = self.bundle.concepts[column].variable, 1 if truth else -1
            if codes.get(variable, sign * DEPARTURE) == sign * DEPARTURE and (class_rows[:, variable] != -sign).all():
                extended[variable] = sign
        if (self.find_compatible(extended) == compatible).all():
            row = extended
        for variable, code in codes.items():
            row[variable] = row[variable] or code
        return row

    def parse_query(self, text: str) -> Table:
        """Encode `text` as evidence [variables] of +1, -1 and 0. Raises InputError if it is unsatisfiable.

        A text that names a label is a full diagnosis: the labels that it does not name are false.
        """
        return self._encode_or_raise(text, self.parse_names(text))

    def _encode_or_raise(self, text: str, names: Sequence[tuple[str, int]]) -> Table:
        if (row := self._encode_names(names)) is None:
            labels = {self.resolve_variable(name) for name, sign in names if sign > 0} & {
                *range(len(self.bundle.labels))
            }
            hint = " Labels exclude each other unless ol:coOccursWith joins them." if len(labels) > 1 else ""
            raise InputError(f"{text!r} is impossible: no diagnosis in the ontology fits all of it.{hint}")
        return row

    def _encode_names(self, names: Sequence[tuple[str, int]]) -> Table | None:
        """Return the evidence [variables] of the signed `names`, or None if it is unsatisfiable."""
        count, literals = len(self.bundle.labels), [(self.resolve_variable(name), sign) for name, sign in names]
        row = np.zeros(self.bundle.num_variables, dtype=np.int8)
        if any(variable < count and sign > 0 for variable, sign in literals):
            row[:count] = -1
        # If the labels are diseases, a crop-specific name also sets its crop.
        keys = (normalize_name(name) for name, sign in names if sign > 0)
        literals += [(self._crops[key], 1) for key in keys if key in self._crops]
        for variable, sign in literals:
            row[variable] = sign
        is_consistent = all(row[variable] == sign for variable, sign in literals)
        return row if is_consistent and self.find_compatible(row).any() else None

    def find_compatible(self, evidence: Table) -> Table:
        """Return the mask [diagnoses] of those that have a model consistent with `evidence` [variables]."""
        evidence = remove_departures(evidence)
        known, table = np.flatnonzero(evidence), self.bundle.diagnosis_table
        compatible: Table = np.all(table[:, evidence > 0] >= 0, axis=1)  # a cheap filter that leaves few rows
        remaining = np.flatnonzero(compatible)
        agreement = table[remaining][:, known] * evidence[known]
        compatible[remaining] = np.all(agreement >= 0, axis=1)
        for diagnosis in remaining[compatible[remaining] & ((agreement == 0).sum(axis=1) > 1)].tolist():
            with Minisat22(bootstrap_with=self.bundle.get_residual_clauses(diagnosis)) as solver:
                compatible[diagnosis] = solver.solve(((known + 1) * evidence[known]).tolist())
        return compatible


def _remove_negation(statement: str) -> str:
    return re.sub(r"(?i)^\s*not\s+", "", statement).strip()


@lru_cache(maxsize=1 << 16)
def _get_label_key(text: str) -> str:
    """As `normalize_name`, but `N+`, `N-`, `+N` and `-N` stay distinct."""
    signs = re.fullmatch(r"(?s)([+-](?=[^\W\d]))?.*?((?<=[^\W\d])[+-]+)?", text.strip())
    return normalize_name(text).join(signs.groups("") if signs else ("", ""))


def find_mapped_class(text: str, mapping: Mapping[str, str]) -> str | None:
    """Look up `text`, ignoring case and separators. Raises InputError if the matching rows disagree."""
    if text in mapping:
        return mapping[text]
    key = _get_label_key(text)
    rows = {label: name for label, name in mapping.items() if _get_label_key(label) == key}
    if len(set(rows.values())) > 1:
        raise InputError(f"{text!r} is ambiguous in the label map: it could be any of {', '.join(map(repr, rows))}.")
    return next(iter(rows.values()), None)


def normalize_separators(text: str, is_class: Callable[[str], bool]) -> str:
    """Return a text such as `a, b`, `a|b` or `a b` as `a;b`, if `is_class` holds for every part. Else return `text`."""
    for separator in (r"[,|]", r"[+&/]|\sand\s", r"\s+"):
        parts = [part.strip() for part in re.split(separator, text.strip())]
        if len(parts) > 1 and all(part and is_class(part) for part in parts):
            return ";".join(parts)
    return text


def apply_label_map(text: str, mapping: Mapping[str, str]) -> str:
    """Translate `text` by `mapping`: its longest run of leading parts that has a row as a whole, then part by part."""

    def map_part(name: str) -> str:
        if (mapped := find_mapped_class(name.strip(), mapping)) is not None:
            return mapped
        negated = re.fullmatch(r"(?is)\s*not\s+(.+)", name)
        return f"not {map_part(negated[1])}" if negated and mapping else name

    parts = text.split(";")
    for end in range(len(parts) if mapping else 0, 0, -1):
        if (mapped := find_mapped_class(";".join(parts[:end]), mapping)) is not None:
            return ";".join([mapped, *map(map_part, parts[end:])])
    return ";".join(map(map_part, parts))
