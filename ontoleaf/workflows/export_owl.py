"""`export-owl`: a run's ontology and predictions as one OWL 2 DL document."""

from itertools import chain, count
from pathlib import Path
from typing import Any

import pyoxigraph as ox

from kg.ontology import Ontology
from kg.owl import document
from kg.rdf import result_files
from kg.rdf.namespaces import OL, OWL, PREFIXES, RDFS, TYPE
from kg.rdf.terms import create_node
from kg.records.individuals import iterate_individuals
from ontoleaf.run import Run
from ontoleaf.storage.index import PredictionIndex
from ontoleaf.storage.run_directory import check_output_path


def export_owl(run: Run | str | Path, out: str | Path, *, summary: bool = False) -> dict[str, Any]:
    """Write a run's ontology, its imports and the stored predictions as one OWL 2 DL file, for Protégé and reasoners.

    Args:
        run: A run, or its directory.
        out: An `.owl` or `.rdf` file (RDF/XML), or a `.ttl`, `.nt` or `.jsonld` file.
        summary: Omit each prediction's findings, comparisons, regions and symptoms, which are most of its triples.
            Without it, a measurement is a subclass of its limits instead of being equivalent to them.

    Returns:
        The path as `ontology`, and the numbers of `predictions` and `triples`.

    Raises:
        InputError: If `run` is not a finished run, or `out` has another suffix or belongs to a run.
    """
    trained_run, path = run if isinstance(run, Run) else Run(run), Path(out)
    check_output_path(path, suffixes=(".owl", *result_files.RDF_SUFFIXES))
    directory, iri = trained_run.directory, f"https://example.org/runs/{trained_run.record['id']}"
    index = PredictionIndex(directory)
    store = index.get_store(complete=not summary)
    ontology = Ontology(directory.ontology_path) if directory.ontology_path.is_file() else None
    triples = document.merge_headers(ontology.asserted if ontology else [], iri)
    if ontology:
        triples += document.build_declarations(triples, ontology.axioms)
    if not summary:
        triples = _weaken_measurement_definitions(triples)
    records = iterate_individuals(store, triples, f"{iri}#node", summary=summary)
    prefixes = {**(ontology.prefixes if ontology else {}), **PREFIXES, "run": f"{iri}#"}
    counter = count()
    result_files.write_triples(
        path, (triple for triple, _ in zip(chain(triples, records), counter, strict=False)), prefixes
    )
    prediction_count = sum(1 for _ in store.quads_for_pattern(None, create_node(TYPE), create_node(OL + "Prediction")))
    return {"ontology": str(path), "predictions": prediction_count, "triples": next(counter)}


def _weaken_measurement_definitions(triples: list[ox.Triple]) -> list[ox.Triple]:
    """Replace each measurement's EquivalentTo by SubClassOf, from which `compile` reads the same limits.

    The converse inclusion is a disjunction over data ranges, on which a tableau reasoner branches for every region.
    """
    measurements = {triple.subject for triple in triples if triple.predicate.value == OL + "indicates"}
    equivalent_class, subclass_of = create_node(OWL + "equivalentClass"), create_node(RDFS + "subClassOf")
    return [
        ox.Triple(subject, subclass_of, value)
        if subject in measurements and predicate == equivalent_class and isinstance(value, ox.BlankNode)
        else ox.Triple(subject, predicate, value)
        for subject, predicate, value in triples
    ]
