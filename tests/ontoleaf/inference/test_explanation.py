"""Explanations under an ontology with advice, shared variables and duplicate names."""

import re
import shutil
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import ontoleaf
from kg.rdf.namespaces import OL
from kg.records import predictions
from neural.sample import Sample
from ontoleaf import InputError
from ontoleaf.inference.predictor import DecodingOptions
from ontoleaf.visualization import formatting
from tests.helpers import COLOURS, ORCHARD, TINY, create_service, write_file, write_photo

NAMESPACE = "https://example.org/orchard#"

EXPLANATION_KEYS = ("diagnosis", "why", "against", "why_not", "look_for", "how_severe")

# Rust and Blight have one name. Stippling and Bronzing occur only on Scab, so they share a variable.
ONTOLOGY = (
    ORCHARD.read_text()
    .replace("ObjectProperty: hasSymptom", f"AnnotationProperty: <{OL}advice>\nObjectProperty: hasSymptom")
    .replace("Class: Fungal\n", f'Class: Fungal\n    Annotations: <{OL}advice> "Ventilate."\n')
    .replace("Class: Rust\n", f'Class: Rust\n    Annotations: rdfs:label "pear rot", <{OL}advice> "Destroy."\n')
    .replace("Class: Blight\n", 'Class: Blight\n    Annotations: rdfs:label "pear rot"\n')
    .replace("Class: Ooze\n", "Class: Ooze\nClass: Stippling\nClass: Bronzing\n")
    .replace("hasSymptom only (BlackSpot or Halo)", "hasSymptom some Stippling, hasSymptom some Bronzing")
    .replace("(Spot or Halo or Ooze)", "(Spot or Halo or Ooze or Stippling or Bronzing)")
)

SHARED_SYMPTOMS = {"has symptom: stippling", "has symptom: bronzing"}


@pytest.fixture(scope="module")
def trained_run_path(leaf_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("explanations")
    ontology = write_file(directory / "orchard.omn", ONTOLOGY)
    return ontoleaf.train(
        leaf_directory, ontology=ontology, root="Condition", out=directory / "run", model="probe", **TINY
    ).folder


def get_values(results, name):
    return [row[name]["value"] for row in results["results"]["bindings"]]


def remove_markers(turtle):
    """Convert to the legacy format, which has no end marker and no ol:answerClass."""
    return re.sub(rb"\A[^\n]*\n|# end of graph\n|\tol:answerClass [^\n]*\n", b"", turtle)


def store_records(run, *records, legacy=False):
    turtle = predictions.to_turtle(records, run.record["id"], run.bundle.digest)
    write_file(
        run.folder / "predictions" / f"{records[0].iri[-12:]}.ttl",
        (remove_markers(turtle) if legacy else turtle).decode(),
    )


def build_record(number, answer, label="Rust", **details):
    classes = (NAMESPACE + label,)
    return predictions.Record(
        *(f"{number}.png", str(number), classes, "pear rot", 0.9, answer == "unknown", answer, "Pear", {}, ()),
        answer_classes=classes * (answer == "pear rot"),
        details=details,
    )


def flatten_probabilities(run):
    """Make the diagnoses almost equally probable, so that no single one is the answer."""
    run.predictor.calibration = replace(run.predictor.calibration, temperature=torch.tensor(1e5))


@pytest.mark.parametrize("legacy", [False, True])
def test_advice_is_that_of_the_answer_class(legacy, run, leaf_directory, tmp_path):
    exact = run.explain(leaf_directory / "Rust" / "0.png")
    unknown = run.explain(write_photo(tmp_path / "sky.png", (250, 250, 255), 0), given="Rust")
    flatten_probabilities(run)
    broad = run.explain(leaf_directory / "Rust" / "0.png", given="Spot;not Ooze")
    crop_only = run.explain(leaf_directory / "Rust" / "0.png", given="BrownSpot")
    for path in run.folder.glob("predictions/*") if legacy else ():
        path.write_bytes(remove_markers(path.read_bytes()))
    for result, expected_answer, expected_advice in (
        (exact, "pear rot", {"Destroy.", "Ventilate."}),
        (broad, "fungal", {"Ventilate."}),
        (crop_only, "on crop pear", set()),
        (unknown, "unknown", set()),
    ):
        assert (result["class"], result["answer"]) == (NAMESPACE + "Rust", expected_answer)
        for explanation in (result, run.explanation(result["prediction"])):
            assert set(explanation["diagnosis"][0]["advice"].split()) == expected_advice
        assert set(re.findall(r"Destroy\.|Ventilate\.", formatting.format_explanation(result))) == expected_advice


def test_grade_advice_is_given_only_if_the_diagnosis_is_the_answer(run, leaf_directory):
    grader = SimpleNamespace(
        compute_masks=lambda *_: ["mask"], describe_mask=lambda *_: {"advice": "Remove the plant."}
    )
    predictor, samples = run.predictor, [Sample(leaf_directory / "Rust" / "0.png")]

    def predict_advice():
        (((record,), _),) = predictor.predict_samples(samples, DecodingOptions("Spot;not Ooze"), grader, None)
        result = record.to_dict()
        assert record.details["advice"] == result["advice"]
        return result["answer"], result["advice"]

    assert predict_advice() == ("pear rot", "Remove the plant.")
    flatten_probabilities(run)
    assert predict_advice() == ("fungal", None)
    predictor.calibration = replace(predictor.calibration, threshold=torch.tensor(-torch.inf))
    assert predict_advice() == ("unknown", None)


def test_legacy_grade_advice_is_filtered_and_severity_alert_counts_unmeasured_photos(run):
    graded = {"severity": 0.6, "lesions": 1, "grade": "severe", "grade_class": OL + "Severe", "advice": "Remove."}
    records = [
        build_record(number, answer, **graded) for number, answer in enumerate(["pear rot", "fungal", "unknown"])
    ]
    store_records(
        run, *records, build_record(3, "pear rot", severity=0.9, lesions=1), build_record(4, "pear rot"), legacy=True
    )
    assert [run.explanation(r.iri)["how_severe"][0].get("advice") for r in records] == ["Remove.", None, None]
    with closing(create_service(run)) as service:
        alert = next(alert for alert in service.run_alerts() if "badly-damaged" in alert["query"])
    assert {row["image"]: (row["disease"], row.get("grade")) for row in alert["rows"]} == {
        "0.png": ("pear rot", "severe"),
        "1.png": ("fungal", "severe"),
        "2.png": ("unknown", "severe"),
        "3.png": ("pear rot", None),
    }
    assert "1 of 5 photos have no severity" in alert["note"]


def test_facets_and_alerts_group_by_iri(run):
    answers = (
        [("Rust", "pear rot")] * 3 + [("Blight", "pear rot")] * 2 + [("Blight", "unknown"), ("Blight", "on crop pear")]
    )
    store_records(run, *(build_record(number, answer, label) for number, (label, answer) in enumerate(answers)))
    outbreaks = run.query("outbreak")
    assert [get_values(outbreaks, name) for name in ("disease", "photos", "class")] == [
        ["pear rot"],
        ["3"],
        [NAMESPACE + "Rust"],
    ]
    rust_name, blight_name = (f"pear rot <{NAMESPACE}{label}>" for label in ("Rust", "Blight"))
    with closing(create_service(run)) as service:
        for value in (rust_name, NAMESPACE + "Rust"):
            listing = service.list_predictions({"disease": value})
            assert sorted(row["image"] for row in listing["rows"]) == ["0.png", "1.png", "2.png"]
    assert listing["counts"]["disease"] == {rust_name: 3, blight_name: 3, "unknown": 1}


def test_reports_and_comparisons_distinguish_labels_with_the_same_name(run, leaf_directory, tmp_path):
    data = shutil.copytree(leaf_directory, tmp_path / "data")
    write_photo(data / "Blight" / "rust.png", COLOURS["Rust"], 7)
    run.report(data, out=tmp_path / "report.html", split="all")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(set(re.findall(r"■ pear rot &lt;(\S+)&gt;", page))) == len(re.findall(r"<td>pear rot &lt;", page)) == 2
    concepts = dict(re.findall(r"#(\w+)&gt;</b><br><small>(.*?)</small>", page))
    assert ["ooze" in concepts["Blight"], "ooze" in concepts["Rust"]] == [True, False]
    explanation = formatting.format_explanation(run.explain(leaf_directory / "Rust" / "0.png", why_not="Blight"))
    assert "Blight>" in explanation and "That is the diagnosis" not in explanation


def test_every_concept_of_a_shared_variable_is_explained(run, leaf_directory):
    assert len({concept.variable for concept in run.bundle.concepts if str(concept) in SHARED_SYMPTOMS}) == 1
    scab = run.explain(leaf_directory / "Scab" / "0.png")
    assert set(scab["concepts"]) >= SHARED_SYMPTOMS
    contradicted = run.explain(leaf_directory / "Scab" / "0.png", given="Healthy")
    for rows in (scab["why"], contradicted["against"]):
        first, second = (row["probability"] for row in rows if row["concept"] in SHARED_SYMPTOMS)
        assert first == second > 0.5
    (row,) = (row for row in scab["why_not"] if row.get("concept") in SHARED_SYMPTOMS)
    assert {row["concept"], *row["equivalents"].split("; ")} >= SHARED_SYMPTOMS and row["probability"] == first
    assert sum(row["logOdds"] for row in scab["why_not"]) == pytest.approx(row["total"])
    assert "not checked: black spot; bronzing; stippling" in formatting.format_explanation(scab)
    page = (run.folder / "report.html").read_text(encoding="utf-8")
    assert all(f"<td>{name}<td" in page for name in SHARED_SYMPTOMS)


def test_stored_prediction_is_explained_with_the_ontology_that_made_it(run, leaf_directory, tmp_path):
    image, advice_edit = leaf_directory / "Rust" / "0.png", ONTOLOGY.replace("Destroy.", "Prune.")
    class_edit = ONTOLOGY.replace("Class: Rust", "Class: Canker").replace(
        "Class: Halo", 'Class: Halo\n    Annotations: rdfs:label "ring"'
    )
    results = [run.explain(image)]
    for content in (advice_edit, class_edit, class_edit):
        results.append(run.explain(image, ontology=write_file(tmp_path / "edited.omn", content)))
    (batch_result,) = run.predict(image, ontology=tmp_path / "edited.omn")
    (tmp_path / "edited.omn").unlink()
    assert "Prune." in results[1]["diagnosis"][0]["advice"] and "has symptom: ring" in str(results[2]["why"])
    moved = ontoleaf.load(shutil.move(run.folder, tmp_path / "elsewhere"))
    assert moved.explanation(batch_result["prediction"])["why"] == results[2]["why"]
    for result in results:
        stored = moved.explanation(result["prediction"])
        assert all(stored[key] == result[key] for key in EXPLANATION_KEYS[1:]) and "warning" not in stored
        assert sorted(stored["diagnosis"][0]["advice"].split()) == sorted(result["diagnosis"][0]["advice"].split())
    assert moved.query("ASK { ?p ol:diagnosis :Canker . :Canker rdfs:subClassOf :Fungal }")["boolean"]
    assert len([*moved.folder.glob("edited-ontologies/*")]) == 2

    shutil.rmtree(moved.folder / "edited-ontologies")
    reopened = ontoleaf.load(moved.folder)
    assert reopened.explanation(results[0]["prediction"])["why"] == results[0]["why"]
    with pytest.raises(InputError, match=r"edited-ontologies.* is missing"):
        reopened.explanation(results[1]["prediction"])
    for path in moved.folder.glob("predictions/*"):
        path.write_bytes(re.sub(rb" , <urn:ontoleaf:edited-ontology:\w+>", b"", path.read_bytes()))
    assert "did not keep" in ontoleaf.load(moved.folder).explanation(results[2]["prediction"])["warning"]


def test_new_evidence_on_the_same_photo_needs_no_forward_pass(run, leaf_directory):
    runner, rust, scab = run.predictor.runner, leaf_directory / "Rust" / "0.png", leaf_directory / "Scab" / "0.png"
    with mock.patch.object(runner, "predict", wraps=runner.predict) as predict:
        first = run.explain(rust)
        stated, again = run.explain(rust, given="not Fungal"), run.explain(rust)
        assert predict.call_count == 1
        assert run.explain(scab)["label"] != first["label"]
    assert stated["label"] != first["label"] == again["label"]
    assert again["probability"] == first["probability"]
