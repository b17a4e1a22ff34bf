"""The CPU time of listing, explaining and querying many stored predictions.

python -m benchmarks.listing RUN OUTPUT_DIRECTORY [--count N] [--complete]

RUN must hold predictions. Its largest prediction file is copied under new IRIs and digests until there are N.
"""

import argparse
import os
import re
import resource
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.report import print_table
from kg.rdf import sparql
from kg.records import predictions, summaries
from ontoleaf import corrections
from ontoleaf.storage.index import PredictionIndex, caches
from ontoleaf.storage.run_directory import RunDirectory

_DIAGNOSIS_QUERY = "SELECT ?name (COUNT(*) AS ?n) { [] a ol:Prediction ; rdfs:label ?name } GROUP BY ?name"


def create_large_run(source: RunDirectory, path: Path, count: int) -> RunDirectory:
    """Return a copy of `source` with at least `count` predictions, each of a different photo."""
    if path.exists():
        return RunDirectory(path)
    run, turtle = (
        source.copy_training_files(path),
        max(source.list_prediction_paths(), key=os.path.getsize).read_bytes(),
    )
    run.predictions_path.mkdir()
    for copy in range(-(-count // len(summaries.read_summaries(turtle, "")))):
        text = re.sub(rb"(urn:uuid:|urn:sha256:)(?!%s)\w{4}" % run.bundle.digest.encode(), rb"\g<1>%04d" % copy, turtle)
        (run.predictions_path / f"{copy}.ttl").write_bytes(text)
    return run


def measure_call(name: str, call: Callable[[], object], repeat_count: int = 1) -> dict:
    times = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        call()
        times.append(time.process_time() - start_time)
    return {"": name, "n": repeat_count, "median CPU s": statistics.median(times), "slowest": max(times)}


def measure_listing(run: RunDirectory, *, complete: bool) -> None:
    index, label = PredictionIndex(run), run.bundle.labels[0]
    rows = [measure_call("the first page, with an empty cache", index.list_page)]
    total, added_paths = index.list_page().total, []
    examples = [row for offset in range(0, total, total // 10) for row in index.list_page(offset, 1).rows]
    iris, symptom = [row["prediction"] for row in examples], next(name for row in examples for name in row["symptoms"])

    def add_prediction() -> None:
        digest = f"{len(added_paths):064}"
        record = predictions.Record("new.jpg", digest, (label.iri,), label.name, 0.5, False, label.name, "", {}, ())
        added_paths.append(run.create_prediction_path())
        added_paths[-1].write_bytes(predictions.to_turtle([record], run.record["id"], run.bundle.digest))

    def run_queries(*queries: sparql.Query) -> None:
        for query in queries:
            list(index.execute_query(query))

    alerts, count_query = sparql.load_queries("alerts"), sparql.Query("", "SELECT (COUNT(*) AS ?n) { [] ol:role [] }")
    steps = [
        ("a page after a new prediction", lambda: (add_prediction(), index.list_page()), 10),
        ("the last page", lambda: index.list_page(total - 50), 5),
        ("a page by disease", lambda: index.list_page(disease=label.iri), 5),
        ("a page by name", lambda: index.list_page(name="a1"), 5),
        ("a page by symptom", lambda: index.list_page(symptom=symptom), 5),
        ("the facet counts", index.listing.count_facets, 5),
        ("the review queue", lambda: corrections.rank_for_review(run), 3),
        ("the first explanation", lambda: index.explain_prediction(iris.pop()), 1),
        ("another explanation", lambda: index.explain_prediction(iris.pop()), 9),
        ("the first alerts, which build the outline store", lambda: run_queries(*alerts), 1),
        ("the alerts after a new prediction", lambda: (add_prediction(), run_queries(*alerts)), 1),
        ("a new query of the diagnoses", lambda: run_queries(sparql.Query("", _DIAGNOSIS_QUERY)), 1),
        *[("the first query of comparisons, which builds the complete store", lambda: run_queries(count_query), 1)]
        * complete,
    ]
    try:
        rows += [measure_call(*step) for step in steps]
    finally:
        for path in added_paths:
            path.unlink()
    size, memory = sum(map(os.path.getsize, run.list_prediction_paths())), resource.getrusage(resource.RUSAGE_SELF)
    title = f"{total:,} predictions in {size / 1e9:.2f} GB; caches {caches()['bytes'] / 1e9:.2f} GB"
    print_table(f"{title}; peak memory {memory.ru_maxrss / 1e6:.2f} GB", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=RunDirectory)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--complete", action="store_true", help="also build the complete RDF store")
    arguments = parser.parse_args()
    os.environ["ONTOLEAF_CACHE"] = str(cache_path := arguments.output_directory / "listing-cache")
    shutil.rmtree(cache_path, ignore_errors=True)
    run_path = arguments.output_directory / f"listing-{arguments.count}"
    measure_listing(create_large_run(arguments.run, run_path, arguments.count), complete=arguments.complete)
