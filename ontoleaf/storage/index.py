"""The facade for reading a run's stored predictions: as a list, with SPARQL, or as one explanation."""

import shutil
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Unpack

import pyoxigraph as ox

from bridge import InputError
from kg.rdf import sparql
from kg.rdf.namespaces import LABEL, OL, PROV
from kg.rdf.terms import create_node, get_objects
from kg.records import excerpts, predictions
from neural.runtime.cache import ACTIVATIONS, VALUES, get_cache_directory
from ontoleaf.storage import graphs, index_updates, listing_database, rdf_index, snapshots
from ontoleaf.storage.listing import Filters, Page, PredictionListing
from ontoleaf.storage.rdf_index import RdfIndex
from ontoleaf.storage.run_directory import RunDirectory

_NO_SNAPSHOT_WARNING = (
    "This prediction was made with an edited ontology that the run did not keep, so the run's own ontology "
    "explains it. Predict again with --ontology."
)


class PredictionIndex:
    """The caches of one run. Each is built on first use, and every method raises InputError for a damaged file.

    Lists and explanations use the SQLite `listing`. A query that reads no blank node uses an RDF store of outlines,
    which have about a tenth of a prediction's triples. Only other queries need the complete RDF store.
    """

    def __init__(self, run: RunDirectory) -> None:
        self.run, self.listing = run, PredictionListing(run)
        self._explanation_stores = snapshots.ExplanationStoreCache(run)
        self._rdf_indexes: dict[bool, RdfIndex] = {}  # by whether the store is complete

    @cached_property
    def prefixes(self) -> dict[str, str]:
        """The prefixes that the run's ontology declares."""
        return graphs.load_prefixes(self.run)

    def list_page(self, offset: int = 0, limit: int | None = 50, **filters: Unpack[Filters]) -> Page:
        """See `PredictionListing.list_page`."""
        return self.listing.list_page(offset, limit, **filters)

    def get_store(self, *, cells: bool = False, complete: bool = True) -> ox.Store:
        """Return an RDF store that is synchronised with the run's files.

        Args:
            cells: Include the target table.
            complete: If False, the predictions' blank nodes may be left out.
        """
        complete = complete or True in self._rdf_indexes
        if complete not in self._rdf_indexes:
            self._rdf_indexes = {complete: RdfIndex(self.listing, self._explanation_stores, complete=complete)}
        return self._rdf_indexes[complete].get_store(cells=cells)

    def needs_cells(self, query: sparql.Query, dataset: Mapping[str, Sequence[ox.NamedNode]]) -> bool:
        """Return whether `query` can read the target table. A protocol request's `dataset` overrides FROM clauses."""
        if dataset:
            return any(create_node(predictions.TARGETS) in graph_names for graph_names in dataset.values())
        return graphs.needs_cells(query, self.prefixes)

    def needs_complete_store(self, query: sparql.Query) -> bool:
        """Return whether `query` may read a prediction's blank nodes. No shipped `browse` or `alerts` query does."""
        if query.text in _load_outline_queries():
            return False
        from kg.records.outline_queries import is_outline_query  # rdflib takes long to import

        return not is_outline_query(query.text, self.prefixes)

    def execute_query(self, query: sparql.Query, bindings: Mapping[str, str] | None = None, **dataset: Any) -> Any:
        """Run `query` on a synchronised store. `dataset` holds the graph arguments of `Store.query`."""
        complete = True in self._rdf_indexes or self.needs_complete_store(query)
        store = self.get_store(cells=self.needs_cells(query, dataset), complete=complete)
        return sparql.execute_query(store, query, self.prefixes, bindings, **dataset)

    def explain_prediction(self, prediction: str) -> dict[str, Any]:
        """Explain a stored prediction with the ontology that made it. Raises InputError if the IRI is unknown."""
        row, node = self.listing.find_prediction(prediction), create_node(prediction)
        path, bundle = self.run.predictions_path / row["file"], self.run.bundle
        excerpt = excerpts.read_prediction(path.read_bytes(), str(path), prediction)
        if (activity := next(iter(get_objects(excerpt, node, PROV + "wasGeneratedBy")), None)) is None:
            raise InputError(f"{path} was overwritten, and no longer holds the prediction {prediction}.")
        index_updates.add_answer_classes(excerpt, activity, bundle)
        (rows,) = graphs.run_explanation_queries(
            excerpt, [sparql.load_shipped_query("prediction")], prediction
        ).values()
        images = self.listing.list_paths(row["digest"])
        result = {"prediction": prediction, **rows[0], "images": images, "digest": row["digest"]}
        snapshot_id = predictions.get_snapshot_id(excerpt, activity)
        explainer = self._explanation_stores.get_store(snapshot_id)
        if not get_objects(explainer.store, node, OL + "diagnosis"):
            explainer.store.extend(predictions.extract_prediction(excerpt, prediction))
        if not snapshot_id and not predictions.has_used_bundle(excerpt, activity, bundle.digest):
            result["warning"] = _NO_SNAPSHOT_WARNING
            names = excerpt.quads_for_pattern(None, create_node(LABEL), None)  # of the concepts that the run lacks
            explainer.store.extend([quad for quad in names if not get_objects(explainer.store, quad.subject, LABEL)])
        return result | explainer.explain_loaded(prediction)


@cache
def _load_outline_queries() -> set[str]:
    return {query.text for kind in ("browse", "alerts") for query in sparql.load_queries(kind)}


def caches(*, clear: bool = False) -> dict[str, Any]:
    """Return the cache directory as `folder`, and its size as `bytes`.

    Args:
        clear: First delete every entry that is not in use.
    """
    if clear:
        rdf_index.delete_closed_indexes(keep_count=0)
        listing_database.delete_databases(keep_count=0)
        for database in (VALUES, ACTIVATIONS):
            database.clear()
        shutil.rmtree(get_cache_directory() / "data", ignore_errors=True)
    files = [VALUES.path, ACTIVATIONS.path, *listing_database.list_databases()]
    files += [path for name in ("indexes", "data") for path in (get_cache_directory() / name).rglob("*")]
    total_bytes = sum(path.stat().st_size for path in files if path.is_file())
    return {"folder": str(get_cache_directory()), "bytes": total_bytes}
