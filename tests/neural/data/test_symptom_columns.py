"""Symptom columns of a CSV file, and the symptoms that bound samples state."""

import csv
import logging
from collections import Counter

import pytest

import ontoleaf
from bridge import InputError
from bridge.bundle import compile_source
from neural.data import labels, sources
from ontoleaf.inference.evaluation import select_labelled_samples
from ontoleaf.workflows.training_job import TrainingJob
from tests.helpers import ORCHARD, TINY, write_csv, write_file


def bind_table(bundle, directory, text, mapping=None):
    return labels.bind_samples(bundle, sources.read_dataset(write_file(directory / "t.csv", text)), mapping or {})


def write_tables(directory, leaf_directory):
    """Return the same data set with columns and with statements. Many of its labels depart from their class."""
    paths = list(enumerate(sorted(leaf_directory.glob("*/*.png"))))
    cells = [(path, path.parent.name, index % 2, ("yes", "", "no")[index % 3]) for index, path in paths]
    statements = {0: ";not Halo", 1: ";Halo", "yes": ";Ooze", "": "", "no": ";not Ooze"}
    texts = [(path, label + statements[halo] + statements[ooze]) for path, label, halo, ooze in cells]
    return write_csv(directory / "a.csv", cells, ("image", "label", "halo", "ooze")), write_csv(
        directory / "b.csv", texts
    )


@pytest.mark.parametrize("header", ["BrownSpot", "brown spot", "https://example.org/orchard#BrownSpot", "marks"])
def test_cells_become_statements(orchard, tmp_path, header):
    values = ["1.00E+00", "1.0", "Yes", "TRUE", "present", "0", "0.0", "no", "False", "Absent", "", "NA", "nan"]
    text = f"image,label,{header},notes\n" + "".join(f"{i}.png,Rust,{value},x\n" for i, value in enumerate(values))
    samples, column = (
        bind_table(orchard, tmp_path, text, {"marks": "BrownSpot"}),
        orchard.binder.resolve_column("BrownSpot"),
    )
    assert [s.label for s in samples] == ["Rust;BrownSpot"] * 5 + ["Rust;not BrownSpot"] * 5 + ["Rust"] * 3
    assert [s.symptoms for s in samples] == [((column, True),)] * 5 + [((column, False),)] * 5 + [()] * 3
    assert {s.diagnoses for s in samples} == {frozenset([orchard.bind("Rust")])}
    assert labels.list_bindings(orchard, samples, {}) == [{"label": "Rust", "images": 13, "binds_to": "rust"}]


def test_symptoms_hold_the_named_concept_of_a_shared_variable(orchard, tmp_path):
    (sample,) = bind_table(orchard, tmp_path, "image,label\na.png,Pear;Rust;not Spot\n")
    assert [(orchard.concepts[column].name, truth) for column, truth in sample.symptoms] == [("spot", False)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a.png,Rust,1\nb.png,Rust,2", r"t\.csv, line 3: '2'.*'halo'"), ("a.png,Rust,1\na.png,Rust,0", "line 2.*denies")],
)
def test_invalid_and_conflicting_cells_are_rejected(orchard, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        bind_table(orchard, tmp_path, f"image,label,Halo\n{rows}\n")


def test_only_a_boolean_column_with_a_similar_header_gets_a_warning(orchard, tmp_path, caplog):
    text = "image,label,brwn spot,has_halo,ooze notes,checked,rust\na.png,Rust,1,no,wet,1,1\n"
    assert bind_table(orchard, tmp_path, text)[0].label == "Rust"
    assert [message.split()[-1] for message in caplog.messages] == ["spot'?", "'halo'?"]


@pytest.mark.parametrize("settings", [{}, {"knowledge": "none"}, {"knowledge": "shuffled"}, {"by_disease": True}])
def test_columns_and_statements_give_the_same_stratified_job(leaf_directory, tmp_path, settings):
    compiled = compile_source(ORCHARD, root="Condition")
    jobs = [TrainingJob(path, compiled, None, None, TINY | settings) for path in write_tables(tmp_path, leaf_directory)]
    assert (jobs[0].splits_csv, jobs[0].label_map) == (jobs[1].splits_csv, jobs[1].label_map)
    counts = Counter((sample.image.parent.name, *sample.diagnoses, sample.split) for sample in jobs[0].samples)
    assert sorted(counts.values()) == [2] * 8 + [10] * 4
    assert all(jobs[0].bundle.bind(name) == diagnosis for name, diagnosis, _ in counts)


@pytest.mark.parametrize("knowledge", ["ontology", "none"])
def test_run_trains_and_evaluates_on_departing_labels(leaf_directory, tmp_path, caplog, knowledge):
    columns, statements = write_tables(tmp_path, leaf_directory)
    with caplog.at_level(logging.INFO, "ontoleaf"):
        run = ontoleaf.train(
            columns, ontology=ORCHARD, root="Condition", out=tmp_path / "r", knowledge=knowledge, **TINY
        )
    assert ("halo: 28 present, 28 absent" in caplog.text) == (knowledge == "ontology")
    with run.directory.splits_path.open() as file:
        assert "Rust;not Halo;Ooze" in {row["label"] for row in csv.DictReader(file)}
    scores = run.evaluate(columns)
    assert scores == run.evaluate(statements) and scores["n"] == 8
    samples, _ = select_labelled_samples(run.predictor, run.bundle, sources.read_dataset(columns), "all", None)
    assert all(len(s.diagnoses) == 1 and bool(s.symptoms) == (knowledge == "ontology") for s in samples)
