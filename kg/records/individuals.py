"""A run's records as OWL 2 DL individuals, without punning."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from decimal import Decimal
from itertools import count
from typing import Any

import pyoxigraph as ox

from kg.rdf.namespaces import LABEL, OL, OWL, PROV, RDF, RDFS, TYPE, XSD
from kg.rdf.terms import build_triples, create_node, get_objects
from kg.records.excerpts import DETAIL_PROPERTIES

_RECORD_CLASSES = ("Image", "Prediction", "Prototype", "Detector", "Correction")
_DECLARATIONS = {OWL + kind for kind in ("ObjectProperty", "DatatypeProperty", "AnnotationProperty")}


def iterate_individuals(
    store: ox.Store, ontology: Sequence[ox.Triple], namespace: str, *, summary: bool = False
) -> Iterator[ox.Triple]:
    """Yield the records in `store` with their declarations, to be appended to the triples of `ontology`.

    A link to an entity of the ontology is an annotation, so no class is also an individual. For reasoners, a prediction
    is also a member of `ol:diagnoses some` its class. Blank nodes get IRIs in `namespace`, since OWL 2 DL restricts
    anonymous individuals to trees. `summary` omits each prediction's findings, comparisons, regions and symptoms.
    """
    entities = {triple.subject for triple in ontology}
    new_labels = set(_list_members(store, "Label")) - entities  # of a bundle or an edited ontology
    records = _RecordIterator(store, entities | new_labels, namespace, DETAIL_PROPERTIES if summary else set())
    declared = {triple.subject for triple in ontology if _get_iri(triple.object) in _DECLARATIONS}
    ranges: dict[Any, Any] = {t.subject: t.object for t in ontology if t.predicate.value == RDFS + "range"}
    classes, kinds = set[Any](), defaultdict[Any, set[str]](set)
    type_predicate, diagnosis = create_node(TYPE), create_node(OL + "diagnosis")
    replacements = {create_node(RDF + "value"): create_node(PROV + "value")}  # reserved vocabulary
    for subject, pairs in records:
        yield ox.Triple(subject, type_predicate, create_node(OWL + "NamedIndividual"))
        for predicate, value in pairs:
            predicate = replacements.get(predicate, predicate)
            if type(value) is ox.Literal:
                kind, value = "Datatype", _convert_literal(value, ranges.get(predicate))
            elif predicate == type_predicate:
                kind = "Annotation"
                classes.add(value)
            else:
                individual = records.add_node(value)
                kind, value = ("Object", individual) if individual else ("Annotation", value)
            kinds[predicate].add(kind)
            yield ox.Triple(subject, predicate, value)
        for value in (value for predicate, value in pairs if predicate == diagnosis):
            classes.add(value)
            yield from _build_diagnosis(subject, value)
    for predicate, used in sorted(kinds.items(), key=str):
        if predicate not in declared and not predicate.value.startswith((RDF, RDFS, OWL)):
            yield from build_triples(predicate, f"owl_{min(used) if len(used) == 1 else 'Annotation'}Property")
    yield from build_triples(create_node(OL + "diagnoses"), "owl_ObjectProperty")
    for node in sorted((classes | new_labels) - entities, key=str):
        yield from build_triples(node, "owl_Class", label=get_objects(store, node, LABEL))


def _get_iri(term: Any) -> str:
    return term.value if isinstance(term, ox.NamedNode) else ""


def _list_members(store: ox.Store, class_name: str) -> list[Any]:
    quads = store.quads_for_pattern(None, create_node(TYPE), create_node(OL + class_name), ox.DefaultGraph())
    return [quad.subject for quad in quads]


class _RecordIterator:
    """Yields the IRI and the predicate-object pairs of each record, and of each node that is passed to `add_node`.

    It holds the triples of only the pending nodes, and leaves out `entities` and the properties `omitted`.
    """

    def __init__(self, store: ox.Store, entities: Set[Any], namespace: str, omitted: Set[str]) -> None:
        self.store, self.namespace, self.omitted = store, namespace, set(map(create_node, omitted))
        self._names: dict[Any, Any] = dict.fromkeys(entities)
        self._blank_names: dict[Any, Any] = {}
        self._pending: list[tuple[Any, list[tuple[Any, Any]]]] = []
        self._numbers = count(1)

    def add_node(self, node: Any) -> Any:
        """Return the IRI of `node` as an individual, or None if it is not one."""
        is_blank = type(node) is ox.BlankNode
        names = self._blank_names if is_blank else self._names
        if node not in names:
            quads = self.store.quads_for_pattern(node, None, None, ox.DefaultGraph())
            pairs = [(predicate, value) for _, predicate, value, _ in quads if predicate not in self.omitted]
            names[node] = None
            if pairs or _get_iri(node).startswith("urn:"):  # a bundle is only referred to
                names[node] = ox.NamedNode(f"{self.namespace}{next(self._numbers)}") if is_blank else node
                self._pending.append((names[node], pairs))
        return names[node]

    def __iter__(self) -> Iterator[tuple[Any, list[tuple[Any, Any]]]]:
        for node in (node for class_name in _RECORD_CLASSES for node in _list_members(self.store, class_name)):
            self.add_node(node)
            while self._pending:
                yield self._pending.pop()
            self._blank_names.clear()  # each belongs to one record


def _convert_literal(literal: Any, datatype: Any) -> Any:
    """In OWL 2, no xsd:double is an xsd:decimal, so a value must have the datatype of its property's range.

    Timestamps are cut to milliseconds, which is all that OWL 2 requires of a reasoner and that HermiT accepts.
    """
    if (literal_type := literal.datatype.value) == XSD + "dateTime":
        return ox.Literal(re.sub(r"(\.\d{3})\d+", r"\1", literal.value), datatype=literal.datatype)
    if literal_type == XSD + "double" and _get_iri(datatype) == XSD + "decimal":
        return ox.Literal(f"{Decimal(literal.value):f}", datatype=datatype)
    return literal


def _build_diagnosis(prediction: Any, label: Any) -> Iterator[ox.Triple]:
    restriction = ox.BlankNode()
    yield from build_triples(prediction, None, a=restriction)
    diagnoses = create_node(OL + "diagnoses")
    yield from build_triples(restriction, "owl_Restriction", owl_onProperty=diagnoses, owl_someValuesFrom=label)
