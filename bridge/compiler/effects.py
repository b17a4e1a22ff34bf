"""Statements that compile without an error and have no effect on the theory."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any

import pyoxigraph as ox

from bridge.compiler.compiler import Compiler
from bridge.compiler.signals import ConceptKey
from bridge.theory.symptoms import find_symptom_columns
from bridge.theory.theory import Theory
from bridge.theory.types import CELL_VALUES
from kg.owl.expressions import Expr, negate
from kg.rdf import sparql
from kg.rdf.namespaces import CONDITION, INFERRED, OL, RDFS, SHIPPED_NAMESPACE, SUBCLASS, TYPE
from kg.rdf.terms import create_node
from kg.reasoning.entailment import find_entailed
from kg.utils.graphs import find_reachable

TITLE = "These statements have no effect:"
_MAX_JUSTIFICATIONS = 20
_OPTIONAL_QUERY = "targets/optional.rq"
_FLAG_SUBJECTS = {"supervised": "property", "certain": "property", "diseaseName": "class"}


def list_ineffective_statements(compiler: Compiler, theory: Theory) -> list[str]:
    """Return a line for each `ol:` annotation or row of a user's target query that has no effect, with the cause."""
    analyzer = _EffectAnalyzer(compiler, theory)
    return [
        *analyzer.check_optional_symptoms(),
        *analyzer.check_query_statements(),
        *analyzer.check_co_occurrences(),
        *analyzer.check_flags(),
        *analyzer.check_annotation_subjects(),
    ]


class _EffectAnalyzer:
    def __init__(self, compiler: Compiler, theory: Theory) -> None:
        self.compiler, self.theory, self.ontology = compiler, theory, compiler.ontology
        self.format_name = self.ontology.names.format_quoted
        self.row_by_label = {label.iri: row for row, label in enumerate(theory.labels)}
        self.column_by_key = {key: column for column, key in enumerate(compiler.keys)}
        self.justification_count = 0

    def list_pairs(self, name: str) -> list[tuple[str, Any]]:
        """Return the subject IRI and the value of each use of the core annotation `name`."""
        quads: Any = self.ontology.store.quads_for_pattern(None, ox.NamedNode(OL + name), None, ox.DefaultGraph())
        return sorted(((q.subject.value, q.object) for q in quads if isinstance(q.subject, ox.NamedNode)), key=str)

    def find_rows(self, iri: str) -> list[int]:
        """Return the rows of the labels that are asserted or inferred to be `iri` or below it."""
        quads: Any = self.ontology.store.quads_for_pattern(None, None, create_node(iri), ox.NamedNode(INFERRED))
        members = {quad.subject.value for quad in quads if quad.predicate.value in (TYPE, SUBCLASS)}
        members |= find_reachable(self.ontology.hierarchy.children, [iri])
        return sorted(self.row_by_label[member] for member in members & self.row_by_label.keys())

    def is_stray(self, iri: str) -> bool:
        """Whether no label inherits from `iri`. That is expected of shipped terms, and outside a narrowed root."""
        is_narrowed = self.ontology.root != CONDITION and self.ontology.hierarchy.parents.get(iri)
        return not (is_narrowed or iri.startswith(SHIPPED_NAMESPACE) or self.find_rows(iri))

    def is_true_of_some_label(self, key: ConceptKey) -> bool:
        return key in self.column_by_key and (CELL_VALUES[self.theory.cells[:, self.column_by_key[key]]] > 0).any()

    def check_optional_symptoms(self) -> Iterator[str]:
        symptom_keys = [self.compiler.keys[column] for column in find_symptom_columns(self.theory)]
        own_properties = {key.filler: key.property for key in symptom_keys if not key.property.startswith(OL)}
        links: Any = self.ontology.store.quads_for_pattern(
            None, ox.NamedNode(RDFS + "seeAlso"), ox.NamedNode(OL + "mayHaveSymptom"), ox.DefaultGraph()
        )
        properties = sorted(link.subject.value for link in links) or [OL + "hasSymptom"]  # as in `_OPTIONAL_QUERY`
        for owner, symptom in self.list_pairs("mayHaveSymptom"):
            statement = f"{self.format_name(owner)} mayHaveSymptom {self.format_name(symptom.value)}"
            filler = self.ontology.get_expression(symptom.value)
            own_property = own_properties.get(filler, "")
            key = ConceptKey("", own_property if own_property in properties else properties[0], filler)
            if self.is_stray(owner):
                yield f"{statement}: {self.format_name(owner)} is not a label or a superclass of one."
            elif own_property not in ("", *properties) and not self.is_true_of_some_label(key):
                name = self.format_name(own_property)
                applied = "ol:hasSymptom" if key.property == OL + "hasSymptom" else self.format_name(key.property)
                yield (
                    f"{statement}: it applies to {applied}, not to {name}. "
                    f"Annotate {name} with rdfs:seeAlso ol:mayHaveSymptom."
                )
            elif cause := self.explain_decided_cell(self.ontology.get_expression(owner), key):
                yield f"{statement}: {cause}"

    def explain_decided_cell(self, owner: Expr, key: ConceptKey) -> str:
        """Return why the cell is not open for `owner`, or "". A subclass may decide what its group leaves optional."""
        rows, column = self.find_rows(owner.name), self.column_by_key.get(key)
        if not rows or column is None or not (values := CELL_VALUES[self.theory.cells[rows, column]]).all():
            return ""
        is_true, reasoner = values[0] > 0, self.compiler.reasoner
        operands = (owner, negate(key.to_expression()) if is_true else key.to_expression())
        is_label = owner.name in self.row_by_label
        if not is_label and find_entailed(reasoner, list(map(reasoner.get_literal, operands)), set()) is not None:
            return ""
        cause = f"it is {'always' if is_true else 'never'} present"
        self.justification_count += 1
        if self.justification_count > _MAX_JUSTIFICATIONS:
            return f"{cause}; `ontoleaf why` lists the axioms."
        axioms = self.compiler.explain_conflict(owner, Expr("and", args=operands), self.compiler.signals.stated)
        return f"{cause}, because {'; '.join(axioms)}"

    def check_query_statements(self) -> Iterator[str]:
        signals, subjects_by_query = self.compiler.signals, defaultdict(set)
        for (owner, key), query in sorted(signals.optional.items()):
            subjects_by_query[query].add(owner.name)
            if query != _OPTIONAL_QUERY and (cause := self.explain_decided_cell(owner, key)):
                concept, subject = map(self.format_name, (key.filler.name, owner.name))
                yield f"{query} makes {concept} open for {subject}: {cause}"
        for axiom, query in signals.stated.items():
            subjects_by_query[query].add(axiom.args[0].name)
        for query, subjects in sorted(subjects_by_query.items()):
            is_user_target = query.startswith("targets/") and not (sparql.SHIPPED / query).is_file()
            if is_user_target and not any(map(self.find_rows, subjects)):
                example = self.format_name(min(subjects))
                yield f"{query}: no value of ?class, such as {example}, is a label or a superclass of one."

    def check_co_occurrences(self) -> Iterator[str]:
        allowed = set(map(frozenset, self.theory.co_occurring_pairs))
        for first, node in self.list_pairs("coOccursWith"):
            statement = f"{self.format_name(first)} coOccursWith {self.format_name(node.value)}"
            pairs = {frozenset(p) for p in product(self.find_rows(first), self.find_rows(node.value)) if p[0] != p[1]}
            if stray := next(filter(self.is_stray, (first, node.value)), None):
                yield f"{statement}: {self.format_name(stray)} is not a label or a superclass of one."
            elif pairs and allowed.isdisjoint(pairs):
                yield f"{statement}: their labels differ in a functional property, such as the crop."

    def check_flags(self) -> Iterator[str]:
        classes = self.ontology.axioms.classes
        for name, expected in _FLAG_SUBJECTS.items():
            for subject, value in self.list_pairs(name):
                statement = f"{self.format_name(subject)} {name} {value}"
                is_boolean = value in (ox.Literal(True), ox.Literal(False))
                if not is_boolean and (name, value.value.lower()) != ("certain", "true"):
                    yield f"{statement}: the value must be true or false, of type xsd:boolean."
                elif (subject in classes) != (expected == "class"):
                    yield f"{self.format_name(subject)} {name} {value.value}: it applies only to a {expected}."

    def check_annotation_subjects(self) -> Iterator[str]:
        fillers, indications = {concept.filler for concept in self.theory.concepts}, self.list_pairs("indicates")
        for rule, symptom in indications:
            if symptom.value not in fillers and not rule.startswith(SHIPPED_NAMESPACE):
                yield f"{self.format_name(rule)} indicates {self.format_name(symptom.value)}: no label has it."
        for subject in sorted(dict(self.list_pairs("minRegionCount")).keys() - dict(indications).keys()):
            yield f"{self.format_name(subject)} minRegionCount: the class has no ol:indicates."
        grades = {row["grade"] for row in self.theory.query_rows.get("grades", ())}
        for subject in filter(self.is_stray, sorted(dict(self.list_pairs("advice")).keys() - grades)):
            yield f"{self.format_name(subject)} advice: the class is not a label, a superclass of one or a grade."
