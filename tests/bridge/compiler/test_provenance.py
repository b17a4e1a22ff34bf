"""The justification of a cell, as `why` reports it."""

import pytest

import ontoleaf
from bridge import InputError
from bridge.compiler.compiler import Compiler
from kg.reasoning import clauses
from tests.helpers import ORCHARD, run_cli, write_file


@pytest.mark.parametrize(
    ("label", "concept", "expected"),
    [
        ("Rust", "Spot", ["true (entailed)", "BrownSpot SubClassOf Spot", "targets/traits.rq"]),
        ("Scab", "Pear", ["false (entailed)", "Functional: onCrop", "Apple DisjointWith Pear"]),
        ("Rust", "Ooze", ["false (assumed)", "Rust SubClassOf hasSymptom some Halo"]),
        ("Blight", "BlackSpot", ["open", "alternatives", "or (hasSymptom some BrownSpot)"]),
    ],
)
def test_why_reports_the_value_and_its_axioms(label, concept, expected):
    text = run_cli("why", ORCHARD, label, concept, "--root", "Condition").stdout
    assert [part for part in expected if part not in text] == []


def test_why_names_the_query(tmp_path):
    values = "VALUES (?class ?property ?concept ?value) { (:Fungal :likes :Rain true) }"
    write_file(tmp_path / "rain.rq", f"PREFIX : <https://example.org/orchard#> SELECT * {{ {values} }}")
    answer = ontoleaf.why(ORCHARD, "Rust", "Rain", root="Condition", queries=tmp_path)
    assert sorted(answer.axioms) == ["Fungal SubClassOf likes some Rain  [targets/rain.rq]", "Rust SubClassOf Fungal"]


def test_why_on_large_ontology_computes_one_row_with_the_same_result(monkeypatch):
    def explain(label, concept):
        return ontoleaf.why(ORCHARD, label, concept, root="Condition")

    cells = [("Rust", "Spot"), ("Scab", "Pear"), ("Rust", "Ooze"), ("Blight", "BlackSpot"), ("Fungal;not Rust", "Ooze")]
    expected = [explain(*cell) for cell in cells]
    assert "(other labels that do: 1)" in expected[2].reason
    monkeypatch.setattr(clauses, "MIN_SPARSE_VARIABLES", 0)
    assert explain(*cells[-1]) == expected[-1]
    monkeypatch.delattr(Compiler, "build_theory")
    assert [explain(*cell) for cell in cells[:-1]] == expected[:-1]
    for cell in [("Rsut", "Spot"), ("Rust", "Sopt")]:
        with pytest.raises(InputError, match="names no class"):
            explain(*cell)
