"""Statements that have no effect."""

import pytest

import bridge
import ontoleaf
from benchmarks.owl import only, some
from bridge.compiler.source import NoEffectWarning
from tests.helpers import ORCHARD, write_file, write_turtle

BASE = f"""<https://example.org/t> a owl:Ontology ; owl:imports <https://ontoleaf.example/core> .
    :Spot rdfs:subClassOf ol:Symptom . :Halo rdfs:subClassOf ol:Symptom ; owl:disjointWith :Spot .
    :Ooze rdfs:subClassOf ol:Symptom . :Apple owl:disjointWith :Pear .
    :Spotting rdfs:subClassOf ol:Condition, {some("ol:hasSymptom", ":Spot")} .
    :Scab rdfs:subClassOf :Spotting, {some("ol:onCrop", ":Apple")}, {only("ol:hasSymptom", ":Spot")} .
    :Rust rdfs:subClassOf :Spotting, {some("ol:onCrop", ":Pear")}, {some("ol:hasSymptom", ":Halo")} ."""
EFFECTIVE = """:Spotting ol:mayHaveSymptom :Halo ; ol:advice "Prune." . :Rust ol:mayHaveSymptom :Ooze .
    ol:causedBy ol:supervised false . :Spotting ol:diseaseName true ."""
INEFFECTIVE = {
    ":Scab ol:mayHaveSymptom :Spot": "Scab mayHaveSymptom Spot: it is always present, because Scab SubClassOf Spotting",
    ":Spotting ol:mayHaveSymptom :Spot": "Spotting mayHaveSymptom Spot: it is always present",
    ":Scab ol:mayHaveSymptom :Halo": "Scab mayHaveSymptom Halo: it is never present",
    ":Ooze ol:mayHaveSymptom :Spot": "Ooze mayHaveSymptom Spot: Ooze is not a label",
    ":Scab ol:coOccursWith :Rust": "Scab coOccursWith Rust: their labels differ",
    ":Scab ol:coOccursWith :Ooze": "Scab coOccursWith Ooze: Ooze is not a label",
    ':Scab ol:diseaseName "true"': 'Scab diseaseName "true": the value must be',
    ":Halo ol:supervised false": "Halo supervised false: it applies only to a property",
    ':Ooze ol:advice "Prune."': "Ooze advice: the class is not a label",
    ":Ooze ol:minRegionCount 3": "Ooze minRegionCount: the class has no ol:indicates",
}


def list_ineffective(path, **options):
    return [line for f in ontoleaf.check(path, **options) if f.kind == "no-effect" for line in f.details]


def test_each_ineffective_annotation_is_reported_and_no_other(tmp_path):
    path = write_turtle(tmp_path, BASE + EFFECTIVE + "".join(f" {statement} ." for statement in INEFFECTIVE))
    lines = list_ineffective(path)
    assert [prefix for prefix in INEFFECTIVE.values() if not any(line.startswith(prefix) for line in lines)] == []
    assert len(lines) == len(INEFFECTIVE)
    with pytest.warns(NoEffectWarning, match="Scab mayHaveSymptom Spot"):
        bridge.compile(path)


def test_optional_symptom_of_another_property_is_reported(tmp_path):
    body = f""":A rdfs:subClassOf :D, {some(":hasSymptom", ":X")} ; ol:mayHaveSymptom :Y .
        :B rdfs:subClassOf :D, {some(":hasSymptom", ":Y")} . ol:mayHaveSymptom a owl:AnnotationProperty ."""
    (line,) = list_ineffective(write_turtle(tmp_path, body), root="D")
    assert line.startswith("A mayHaveSymptom Y: it applies to ol:hasSymptom")


def test_optional_symptom_of_a_linked_property_is_reported_only_if_decided(tmp_path):
    body = f""":A rdfs:subClassOf :D, {some(":hasSymptom", ":X")} ; ol:mayHaveSymptom :X, :Y .
        :B rdfs:subClassOf :D, {some(":hasSymptom", ":Y")} . ol:mayHaveSymptom a owl:AnnotationProperty .
        :hasSymptom rdfs:seeAlso ol:mayHaveSymptom ."""
    (line,) = list_ineffective(write_turtle(tmp_path, body), root="D")
    assert line.startswith("A mayHaveSymptom X: it is always present")


def test_ineffective_query_rows_are_reported(tmp_path):
    template = "SELECT * {{ VALUES (?class ?property ?concept ?value) {{ ({} :hasSymptom :Halo {}) }} }}"
    write_file(tmp_path / "open.rq", template.format(":Rust", '"open"'))
    write_file(tmp_path / "reversed.rq", template.format(":Ooze", "true"))
    assert list_ineffective(ORCHARD, root="Condition", queries=tmp_path) == [
        "targets/open.rq makes Halo open for Rust: it is always present, because Rust SubClassOf hasSymptom some Halo",
        "targets/reversed.rq: no value of ?class, such as Ooze, is a label or a superclass of one.",
    ]
