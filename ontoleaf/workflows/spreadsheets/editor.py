"""Rewrites the axioms behind a label's cells."""

from collections.abc import Mapping

from rdflib import OWL, RDF, RDFS, Literal, URIRef

from kg.rdf.namespaces import OL
from kg.utils.errors import InputError
from ontoleaf.workflows.spreadsheets.graph import Node, OwlGraph, Restriction
from ontoleaf.workflows.spreadsheets.matrix import Matrix
from ontoleaf.workflows.spreadsheets.sheet import ALWAYS, NEVER, UNKNOWN

_MAY_HAVE_SYMPTOM = URIRef(OL + "mayHaveSymptom")
Edits = Mapping[str, str]  # the new value by symptom IRI


class AxiomEditor:
    """Edits `owl`, whose class hierarchy is that of `matrix`.

    An inherited axiom that contradicts an edit is weakened on its class, and copied unchanged to the subclasses that
    don't contain the label. So no other label changes. The axioms of the core are never weakened.

    Attributes:
        moved: For each such axiom, the IRIs of its class and of the label.
    """

    def __init__(self, matrix: Matrix, owl: OwlGraph) -> None:
        self.matrix, self.owl, self.graph, self.property = matrix, owl, owl.graph, URIRef(matrix.property)
        self.moved: list[tuple[str, str]] = []
        self._is_annotation = (self.property, RDF.type, OWL.AnnotationProperty) in self.graph

    def edit_row(self, label: str, edits: Edits) -> None:
        """Retract what contradicts `edits`, and state each value other than `never`. See `exclude_symptom`."""
        subject = URIRef(label)
        for owner in sorted(iri for iri in self.matrix.find_ancestors(label) if not iri.startswith(OL)):
            self._split_intersections(owner, label, edits)
            for node in self.owl.list_superclasses(URIRef(owner)):
                self._revise_superclass(owner, node, label, edits)
            for symptom, value in edits.items():
                if value != ALWAYS and (link := (URIRef(owner), self.property, URIRef(symptom))) in self.graph:
                    self.graph += [(heir, *link[1:]) for heir in self._list_heirs(owner, label)]
                    self.owl.remove_triple(*link)
        for symptom, value in edits.items():
            self.owl.remove_triple(subject, _MAY_HAVE_SYMPTOM, URIRef(symptom))
            if value == ALWAYS and self._is_annotation:
                self.graph.add((subject, self.property, URIRef(symptom)))
            elif value == ALWAYS:
                self._add_restriction(label, Restriction("some", (URIRef(symptom),)))
            elif value != NEVER:
                self.mark_optional(label, symptom, value)

    def mark_optional(self, label: str, symptom: str, value: str) -> None:
        """Leave a cell open. For the `value` unknown, the link is annotated, to distinguish it from sometimes."""
        link = (URIRef(label), _MAY_HAVE_SYMPTOM, URIRef(symptom))
        self.owl.remove_triple(*link)
        self.graph += [link, (_MAY_HAVE_SYMPTOM, RDF.type, OWL.AnnotationProperty)]
        if self.matrix.property != OL + "hasSymptom":
            self.graph.add((self.property, RDFS.seeAlso, _MAY_HAVE_SYMPTOM))
        if value == UNKNOWN:
            fields = zip((OWL.annotatedSource, OWL.annotatedProperty, OWL.annotatedTarget), link, strict=True)
            self.owl.create_node((RDF.type, OWL.Axiom), *fields, (RDFS.comment, Literal(UNKNOWN)))

    def exclude_symptom(self, label: str, symptom: str) -> None:
        """State `not (property some symptom)`, for a `never` that no closure entails."""
        self._add_restriction(label, Restriction("none", (URIRef(symptom),)))

    def close_row(self, label: str, symptoms: list[str]) -> None:
        """State `property only` the most specific of `symptoms`, unless `label` has or inherits a closure."""
        nodes = (node for iri in self.matrix.find_ancestors(label) for node in self.owl.list_superclasses(URIRef(iri)))
        restrictions = filter(None, (self.owl.read_restriction(node, self.property) for node in nodes))
        if all(restriction.kind != "only" for restriction in restrictions):
            groups = {iri for symptom in symptoms for iri in self.matrix.find_ancestors(symptom) - {symptom}}
            self._add_restriction(label, Restriction("only", tuple(URIRef(s) for s in symptoms if s not in groups)))

    def _add_restriction(self, owner: str, restriction: Restriction) -> Node:
        if self._is_annotation:
            name = self.matrix.names.format_quoted(self.matrix.property)
            raise InputError(f"{name} is an annotation property, so OWL can't say `never`. Make it an object property.")
        if (self.property, RDF.type, None) not in self.graph:
            self.graph.add((self.property, RDF.type, OWL.ObjectProperty))
        return self.owl.add_restriction(URIRef(owner), self.property, restriction)

    def _list_heirs(self, owner: str, label: str) -> list[URIRef]:
        """Return the classes that cover all asserted descendants of `owner` other than `label`, and record the move."""
        if owner == label:
            return []
        self.moved.append((owner, label))
        return list(map(URIRef, self._list_siblings(owner, label)))

    def _list_siblings(self, ancestor: str, iri: str) -> list[str]:
        """Return the children of the classes from `ancestor` down to `iri` that are not themselves on that path."""
        path = self.matrix.find_ancestors(iri) & self.matrix.find_descendants([ancestor])
        children = self.matrix.ontology.hierarchy.children
        return sorted({child for parent in path - {iri} for child in children.get(parent, ())} - path)

    def _split_intersections(self, owner: str, label: str, edits: Edits) -> None:
        """Replace a superclass `a and b` with the superclasses `a` and `b`, if one of them must be revised."""
        subject, is_a = URIRef(owner), self.owl.get_is_a(URIRef(owner))
        for node in self.owl.list_superclasses(subject):
            operands = self.owl.list_operands(node, OWL.intersectionOf)
            restrictions = filter(None, (self.owl.read_restriction(operand, self.property) for operand in operands))
            if operands != (node,) and any(
                self._revise_restriction(r, edits, owner == label) != r for r in restrictions
            ):
                for operand in map(self.owl.copy_node, operands):
                    self.graph.add((subject, is_a, operand))
                    self.owl.copy_annotations(self.owl.find_annotations(subject, is_a, node), subject, is_a, operand)
                self.owl.remove_triple(subject, is_a, node)

    def _revise_superclass(self, owner: str, node: Node, label: str, edits: Edits) -> None:
        restriction = self.owl.read_restriction(node, self.property)
        if not restriction or (revised := self._revise_restriction(restriction, edits, owner == label)) == restriction:
            return
        subject, is_a = URIRef(owner), self.owl.get_is_a(URIRef(owner))
        annotations = self.owl.find_annotations(subject, is_a, node)
        triples = [(heir, self.owl.get_is_a(heir), self.owl.copy_node(node)) for heir in self._list_heirs(owner, label)]
        if revised:
            triples.append((subject, is_a, self._add_restriction(owner, revised)))
        for triple in triples:
            self.graph.add(triple)
            self.owl.copy_annotations(annotations, *triple)
        self.owl.remove_triple(subject, is_a, node)

    def _revise_restriction(self, restriction: Restriction, edits: Edits, is_own: bool) -> Restriction | None:
        """Return `restriction` as it must be under `edits`, or None if nothing remains of it."""
        kind, members = restriction.kind, list(restriction.members)
        if kind == "some":
            return restriction if all(edits.get(str(member), ALWAYS) == ALWAYS for member in members) else None
        for symptom, value in edits.items():
            ancestors = self.matrix.find_ancestors(symptom)
            if value == NEVER and kind == "only" and is_own:
                members = [member for member in members if str(member) != symptom]
            elif value != NEVER and kind == "only":
                if (ancestors | self.matrix.find_descendants([symptom])).isdisjoint(map(str, members)):
                    members.append(URIRef(symptom))
            elif value != NEVER:
                for member in [member for member in members if str(member) in ancestors]:
                    members.remove(member)
                    members += map(URIRef, self._list_siblings(str(member), symptom))
        return Restriction(kind, tuple(members)) if members or kind == "only" else None
