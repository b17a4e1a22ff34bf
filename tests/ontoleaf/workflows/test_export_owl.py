"""`export-owl`."""

import pyoxigraph as ox
import pytest
from rdflib import OWL, RDF, RDFS, Graph, Literal, Namespace, URIRef

import ontoleaf
from kg.ontology import Ontology
from kg.rdf import namespaces
from kg.reasoning import hermit
from kg.records.individuals import iterate_individuals
from tests.helpers import needs_java, run_cli_json

OL = Namespace(namespaces.OL)


@needs_java
def test_export_declares_every_term_and_hermit_classifies_the_prediction(run, leaf_directory, tmp_path):
    (prediction,) = run.predict(leaf_directory / "Rust" / "0.png")
    assert run_cli_json("export-owl", run.folder, "-o", tmp_path / "run.owl")["predictions"] == 1
    graph = Graph().parse(tmp_path / "run.owl", format="xml")
    assert not {*graph.subjects(RDF.type, OWL.Class)} & {*graph.subjects(RDF.type, OWL.NamedIndividual)}
    for _, predicate, value in graph:
        if not str(predicate).startswith((str(RDF), str(RDFS), str(OWL))):
            (kind,) = graph.objects(predicate, RDF.type)
            assert kind != OWL.DatatypeProperty or isinstance(value, Literal)
            assert kind != OWL.ObjectProperty or (value, RDF.type, OWL.NamedIndividual) in graph
    definition = f"""<urn:x:Selected> a <{OWL.Class}> ; <{OWL.equivalentClass}> [ a <{OWL.Restriction}> ;
        <{OWL.onProperty}> <{OL.diagnoses}> ; <{OWL.someValuesFrom}> <https://example.org/orchard#Condition> ] ."""
    quads = [*Ontology(tmp_path / "run.owl").asserted, *ox.parse(definition, ox.RdfFormat.TURTLE)]
    assert "urn:x:Selected" in hermit.classify_ontology(quads)[prediction["prediction"]]
    ontoleaf.export_owl(run, tmp_path / "summary.ttl", summary=True)
    predicates = set(Graph().parse(tmp_path / "summary.ttl").predicates())
    assert OL.diagnosis in predicates and OL.finding in set(graph.predicates()) - predicates
    with pytest.raises(ontoleaf.InputError, match="belongs to the run"):
        ontoleaf.export_owl(run, run.folder / "ontology.ttl")


def test_doubles_and_reserved_terms_become_legal_owl():
    store = ox.Store()
    turtle = f"<urn:x:p> a <{OL.Prediction}> ; <{OL.lesionShare}> 1e-7 ; <{OL.region}> [ <{RDF.value}> 'box' ] ."
    store.load(turtle, ox.RdfFormat.TURTLE)
    triples = list(iterate_individuals(store, [quad.triple for quad in Ontology("core").asserted], "urn:x:node"))
    objects = {triple.predicate.value: triple.object for triple in triples}
    assert str(objects[str(OL.lesionShare)]) == f'"0.0000001"^^<{namespaces.XSD}decimal>'
    assert objects[str(OL.region)] == ox.NamedNode("urn:x:node1") and objects[namespaces.PROV + "value"].value == "box"


def test_measurement_definition_is_weakened_only_in_the_full_export(run, tmp_path):
    measurement, other = URIRef("urn:x:Measurement"), URIRef("urn:x:Other")
    limit = f"[ a <{OWL.Restriction}> ; <{OWL.onProperty}> <{OL.hue}> ; <{OWL.someValuesFrom}> <{RDFS.Literal}> ]"
    with run.directory.ontology_path.open("a", encoding="utf-8") as file:
        file.write(f"<{measurement}> <{OL.indicates}> <urn:x:Spot> .")
        file.writelines(f"<{iri}> a <{OWL.Class}> ; <{OWL.equivalentClass}> {limit} ." for iri in (measurement, other))
    for summary, expected in [(False, RDFS.subClassOf), (True, OWL.equivalentClass)]:
        ontoleaf.export_owl(run, tmp_path / "run.nt", summary=summary)
        graph = Graph().parse(tmp_path / "run.nt")
        assert set(graph.predicates(measurement)) == {RDF.type, OL.indicates, expected}
        assert OWL.equivalentClass in set(graph.predicates(other))
