import random
import zipfile

import pyoxigraph as ox
import pytest

from kg.rdf.namespaces import PREFIXES, TYPE
from kg.records import excerpts, predictions
from kg.records.outline_queries import OUTLINE_CLASSES, OUTLINE_PROPERTIES, is_outline_query
from kg.records.predictions import Comparison, Finding, Part, Record
from kg.records.regions import RegionRecord, SymptomRecord
from tests.helpers import ROOT

_CONCEPT = ("urn:ontoleaf:concept:c1", "spot")
_PATHS = ["a", "rdfs:label", "ol:probability", "ol:diagnosis", "ol:answer", "ol:path", "prov:wasDerivedFrom", "?q"]
_PATHS += ["ol:about", "ol:score", "ol:finding", "prov:wasDerivedFrom/ol:path", "ol:diagnosis?", "^oa:hasSource"]
_PATHS += ["(ol:answer|rdfs:label)", "!ol:path", "ol:diagnosis", "prov:wasDerivedFrom", "prov:used*"]
_GROUPS = ["OPTIONAL { %s }", "MINUS { %s }", "FILTER NOT EXISTS { %s }", "{ %s }", "{ SELECT ?a { %s } }"]


def create_turtle():
    record = Record(
        *("a.jpg", "0" * 64, ("urn:x:Rust",), "rust", 0.9, False, "rust", "", {0: Finding((_CONCEPT,), 0.5, True)}),
        comparisons=(Comparison("runner-up", ("urn:x:Scab",), "scab", 0.1, (Part("concept", 0, 2.0, 0),)),),
        regions=(RegionRecord((0, 0, 2, 2), (1, 1), 0.7, {"areaShare": 0.1}, "urn:x:Rust", "rust", ["spot"]),),
        symptoms=(SymptomRecord("urn:x:Spot", "spot", _CONCEPT, "observed", 0.8, (0,), True),),
        details={"severity": 0.1, "score": 1.0},
    )
    return predictions.to_turtle([record], "1", "2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT (COUNT(*) AS ?n) { ?p a ol:Prediction }", True),
        ("SELECT * { ?p rdfs:label ?name ; ol:probability ?x ; prov:wasDerivedFrom/ol:path ?path }", True),
        ("SELECT * { ?p ol:diagnosis/rdfs:subClassOf* :Blight OPTIONAL { ?p rdfs:label ?name } }", True),
        ("SELECT * { ?p rdfs:label ?name }", False),
        ("SELECT * { ?p a ol:Prediction ; ol:region [] }", False),
        ("PREFIX x: <https://ontoleaf.example/core#> ASK { ?p a ol:Prediction ; x:region [] }", False),
        ("SELECT * { OPTIONAL { ?p ol:probability ?x } ?p a ol:Prediction }", False),
        ("SELECT ?p { ?p a ol:Prediction } ORDER BY (EXISTS { ?p ol:finding [] })", False),
        ("CONSTRUCT WHERE { ?p ol:about ?concept }", False),
        ("DESCRIBE ?p { ?p a ol:Prediction }", False),
        ("SELECT * { ?p undeclared:name", False),
    ],
)
def test_query_is_classified(text, expected):
    assert is_outline_query(text, {"": "urn:x:"}) == expected


def test_accepted_random_query_has_the_same_answer_on_the_outline():
    def draw_pattern(depth):
        subject, value = generator.choice(["?a", "?a", "?b"]), generator.choice(["?b", "?c", "?d", "ol:Prediction"])
        if depth and generator.random() < 0.4:
            return generator.choice(_GROUPS) % draw_group(depth - 1)
        return f"{subject} {generator.choice(_PATHS)} {value} ."

    def draw_group(depth):
        return " ".join(draw_pattern(depth) for _ in range(generator.randint(1, 3)))

    turtle, complete, outline, generator = create_turtle(), ox.Store(), ox.Store(), random.Random(0)
    complete.load(turtle, ox.RdfFormat.TURTLE)
    outline.extend(excerpts.read_outline(turtle, "a.ttl"))
    accepted = [text for _ in range(250) if is_outline_query(text := f"SELECT * {{ {draw_group(2)} }}", {})]
    assert len(accepted) > 15
    for text in accepted:
        expected, actual = (sorted(map(str, store.query(text, prefixes=PREFIXES))) for store in (complete, outline))
        assert actual == expected, text


def test_no_detail_of_any_release_has_an_outline_property_or_class():
    graphs = [create_turtle()]
    for path in (ROOT / "tests" / "data").glob("format-1*.zip"):
        with zipfile.ZipFile(path) as archive:
            graphs += [archive.read(name) for name in archive.namelist() if "predictions/" in name and ".ttl" in name]
    assert len(graphs) > 1
    for subject, predicate, value, _ in (quad for turtle in graphs for quad in ox.parse(turtle, ox.RdfFormat.TURTLE)):
        if isinstance(subject, ox.BlankNode):
            assert predicate.value not in OUTLINE_PROPERTIES
            assert predicate.value != TYPE or value.value not in OUTLINE_CLASSES
        elif isinstance(value, ox.BlankNode):
            assert predicate.value in excerpts.DETAIL_PROPERTIES
