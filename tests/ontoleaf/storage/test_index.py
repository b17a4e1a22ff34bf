"""The index stays consistent with the run's files, and damage to either is detected."""

import random
import re
import shutil
from dataclasses import replace
from datetime import date
from pathlib import Path

import pyoxigraph as ox
import pytest

import ontoleaf
from kg.rdf import sparql
from kg.rdf.namespaces import OL
from kg.records import predictions, prototypes
from neural.runtime import cache
from ontoleaf import InputError
from ontoleaf.corrections import add_correction, undo_correction
from ontoleaf.visualization.formatting import get_solution_rows
from tests.helpers import COLOURS, ROOT, read_code_blocks, run_cli, run_cli_json, write_photo
from tests.ontoleaf.storage.helpers import create_record, store_records


def count_predictions(run):
    results = run.query("SELECT (COUNT(*) AS ?n) { [] ol:role 'runner-up' }")
    return int(results["results"]["bindings"][0]["n"]["value"])


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ONTOLEAF_CACHE", str(tmp_path / "cache"))


def test_index_tracks_added_copied_and_deleted_files(run, leaf_directory):
    assert count_predictions(run) == 0
    run.predict(leaf_directory / "Rust")
    (first,) = (run.folder / "predictions").iterdir()
    shutil.copy(first, first.with_name("copy.ttl"))
    explained = run.explain(leaf_directory / "Scab" / "0.png")
    assert count_predictions(run) == count_predictions(ontoleaf.load(run.folder)) == 15
    assert run.explanation(explained["prediction"])["why_not"] == explained["why_not"]
    first.unlink()
    first.with_name("copy.ttl").unlink()
    assert count_predictions(run) == count_predictions(ontoleaf.load(run.folder)) == 1


def test_explanation_loads_only_the_targets_of_its_labels(run, leaf_directory):
    rows = "SELECT DISTINCT ?label { GRAPH ?g { ?label ol:shows [] } }"
    for name in ("Scab", "Healthy"):
        result = run.explain(leaf_directory / name / "0.png")
        stored = run.explanation(result["prediction"])
        assert result["why_not"] and all(
            stored[key] == result[key] for key in ("why", "why_not", "against", "look_for")
        )
        if name == "Scab":
            assert run.query("ASK { GRAPH ol:inferred { ?targets ?p ?o } }")["boolean"]
            assert len([*run._index._explanation_stores.get_store(None).store.query(rows, prefixes={"ol": OL})]) == 2
    assert len(run.query(rows)["results"]["bindings"]) == len(run.bundle.labels)


def test_damaged_file_raises_on_every_query_until_it_is_restored(run, leaf_directory, monkeypatch):
    monkeypatch.setattr("kg.records.integrity._BULK_LOAD_BYTES", 0)
    run.predict(leaf_directory / "Rust")
    assert count_predictions(ontoleaf.load(run.folder)) == 14
    (path,) = (run.folder / "predictions").iterdir()
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2] + b"<" + content[-16:])  # with the end marker, so the load starts
    for _ in range(2):
        with pytest.raises(InputError, match=f"{path.name} is damaged"):
            count_predictions(run)
    path.write_bytes(content)
    assert count_predictions(run) == 14


def test_lists_and_explanations_build_no_rdf_store_and_outlines_answer_as_the_complete_one(run, leaf_directory):
    run.predict([leaf_directory / "Rust", leaf_directory / "Scab"])
    explained = run.explain(leaf_directory / "Scab" / "0.png", why_not="Blight")
    add_correction(run, explained["prediction"], "Rust;Halo")
    run.predict(leaf_directory / "Healthy")
    for row in run._index.list_page(limit=None).rows[::9]:
        assert run.explanation(row["prediction"]) == run.explanation(row["prediction"])
    assert not [*cache.get_cache_directory().glob("indexes/*")]
    queries = [query.text for kind in ("browse", "alerts") for query in sparql.load_queries(kind)]
    queries.append("SELECT ?name (COUNT(*) AS ?n) { ?p a ol:Prediction ; rdfs:label ?name } GROUP BY ?name")
    outlined = [run.query(text) for text in queries]
    assert not run._index.get_store(complete=False).query(f"ASK {{ [] <{OL}finding> [] }}")
    assert count_predictions(run) == 43
    for text, results in zip(queries, outlined, strict=True):
        expected = run.query(text)["results"]["bindings"]
        assert sorted(map(str, results["results"]["bindings"])) == sorted(map(str, expected)), text


def test_photo_that_is_predicted_again_counts_once_in_shipped_queries(run):
    def store_photos(name):
        records = [create_record(run.bundle, number, name, details={"severity": 0.5}) for number in range(3)]
        return store_records(run, [*records, *(replace(r, iri=r.iri[:-4] + "0000", image="copy.jpg") for r in records)])

    def check_queries(expected_name):
        for name in ("predictions", "badly-damaged"):
            assert get_values(run.query(name), "disease") == [expected_name] * 3
        (row,) = get_solution_rows(run.query("outbreak"))
        assert (row["disease"], int(row["photos"]), row["day"]) == (expected_name, 3, date.today().isoformat())

    store_photos("Scab")
    check_queries("apple scab")
    path = store_photos("Rust")
    check_queries("rust")
    assert len(get_values(run.query("SELECT ?p { ?p a ol:Prediction }"), "p")) == 12
    path.unlink()
    check_queries("apple scab")


def test_errors_are_found_from_the_labels_of_the_data_set_and_of_corrections(run, leaf_directory, tmp_path):
    def list_errors():
        rows = get_solution_rows(run.query("errors"))
        return {Path(row["image"]).name: (row["diagnosis"], row["actual"], "corrected" in row) for row in rows}

    known, new = leaf_directory / "Scab" / "0.png", write_photo(tmp_path / "new.png", COLOURS["Rust"], 500)
    run.predict([known, new])
    assert list_errors() == {}
    run.predict(known, given="Rust")
    add_correction(run, known, "Halo")
    add_correction(run, new, "Scab")
    assert list_errors() == {"0.png": ("rust", "apple scab", True), "new.png": ("rust", "apple scab", True)}
    recalls = get_solution_rows(run.query(read_code_blocks("corrections.md", "sparql")[0]))
    assert recalls == [{"name": "apple scab", "photos": "2", "recall": "0"}]
    add_correction(run, known, "Rust")
    undo_correction(run, new)
    assert list_errors() == {}
    assert get_values(run.query("corrections"), "label") == ["Rust", "Halo"]
    undo_correction(run, known)
    undo_correction(run, known)
    assert list_errors() == {"0.png": ("rust", "apple scab", False)}


def test_damaged_index_is_rebuilt(run, leaf_directory):
    run.predict(leaf_directory / "Rust")
    assert count_predictions(ontoleaf.load(run.folder)) == 14
    (index,) = cache.get_cache_directory().glob("indexes/*/store")
    (index / "CURRENT").write_text("?")
    assert count_predictions(ontoleaf.load(run.folder)) == 14


def test_caches_are_bounded_and_can_be_cleared(run, leaf_directory, monkeypatch):
    monkeypatch.setattr("ontoleaf.storage.rdf_index._MAX_CLOSED_INDEXES", 2)
    run.predict(leaf_directory / "Rust")
    for number in range(4):
        count_predictions(ontoleaf.load(shutil.copytree(run.folder, run.folder.with_name(str(number)))))
    assert len([*cache.get_cache_directory().glob("indexes/*/store")]) == 2
    assert run_cli_json("cache")["bytes"] > 0 == run_cli_json("cache", "--clear")["bytes"]
    assert (
        count_predictions(run) == 14 and run_cli_json("cache", "--clear")["bytes"] > 0 and count_predictions(run) == 14
    )


def get_values(results, name):
    return [row[name]["value"] for row in results["results"]["bindings"]]


def remove_markers(turtle):
    """Convert to the legacy format, which has no end marker and no ol:answerClass."""
    return re.sub(rb"\A[^\n]*\n|# end of graph\n|\tol:answerClass [^\n]*\n", b"", turtle)


def generate_truncations(turtle):
    """Return the empty file, and prefixes that end after each statement but the last or at random offsets."""
    content = turtle.rstrip()
    statement_ends = [match.end() for match in re.finditer(rb" \.\n", content)]
    return [content[:end] for end in (0, *statement_ends, *random.Random(0).sample(range(len(content)), 100))]


@pytest.mark.parametrize("legacy", [False, True])
def test_prediction_file_truncated_anywhere_is_reported(legacy, run, leaf_directory, tmp_path):
    run.predict(
        [
            shutil.copy(leaf_directory / "Rust" / "0.png", tmp_path / ("葉" * 80 + ".png")),
            leaf_directory / "Scab" / "0.png",
        ]
    )
    (path,) = run.folder.glob("predictions/*")
    turtle = remove_markers(path.read_bytes()) if legacy else path.read_bytes()
    for intact in (turtle, turtle.rstrip(), turtle.replace(b"\n", b"\r\n"), turtle + turtle):
        assert predictions.load_predictions(ox.Store(), intact, "p.ttl")
    for truncated in generate_truncations(turtle):
        with pytest.raises(InputError, match=r"p\.ttl is damaged or truncated.*delete it"):
            predictions.load_predictions(ox.Store(), truncated, "p.ttl")
    with pytest.raises(InputError, match="Upgrade ontoleaf"):
        predictions.load_predictions(ox.Store(), turtle.replace(b"formatVersion 1", b"formatVersion 2"), "p.ttl")
    path.write_bytes(b"")
    assert f"{path} is damaged or truncated" in run_cli("query", run.folder, "predictions", status=1).stderr


@pytest.mark.parametrize("legacy", [False, True])
def test_prototype_file_truncated_anywhere_is_reported(legacy, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "data" / "format-1-cdpnet.zip", tmp_path)
    run, path = ontoleaf.load(tmp_path / "run"), tmp_path / "run" / "prototypes.ttl"
    assert "warning" not in run.explanation(get_values(run.query("predictions"), "prediction")[0])
    if not legacy:
        run = run.strike([0], out=tmp_path / "struck")
        path = run.folder / "prototypes.ttl"
    assert len(run.prototypes()) == 7 + legacy
    for truncated in generate_truncations(path.read_bytes()):
        path.write_bytes(truncated)
        with pytest.raises(InputError, match=r"prototypes\.ttl is damaged or truncated.*train the run again"):
            prototypes.load_prototypes(ox.Store(), path)
    for command in (["prototypes"], ["explain", tmp_path / "leaf.png"], ["strike", 2, "-o", tmp_path / "new"]):
        assert f"{path} is damaged" in run_cli(command[0], run.folder, *command[1:], status=1).stderr
