"""Decides whether a SPARQL query has the same answer on the predictions' outlines as on their complete graphs.

An outline lacks the details: the blank nodes of a prediction file, and every triple that has one. A term is "named"
here if it cannot match a detail. A property other than `DETAIL_PROPERTIES` leads from a named term to a named term.
"""

from collections.abc import Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import batched
from typing import Any

from rdflib import URIRef, paths
from rdflib.plugins.sparql import algebra, parser
from rdflib.plugins.sparql.parserutils import CompValue

from kg.rdf.namespaces import OL, OWL, PREFIXES, PROV, SUBCLASS, TYPE
from kg.records.excerpts import DETAIL_PROPERTIES

# No detail is the subject of these properties, or a member of these classes.
OUTLINE_PROPERTIES = {
    *(OL + name for name in ("diagnosis", "answer", "answerClass", "unknown", "given", "stage", "advice")),
    *(OL + name for name in ("lesionShare", "lesions", "grade", "gradeName", "labelName", "labelCrop", "retracts")),
    *(OL + name for name in ("path", "capturedAt", "latestPrediction", "day", "trueLabel", "split", "corrected")),
    *(PROV + name for name in ("wasDerivedFrom", "wasGeneratedBy", "generatedAtTime", "used")),
    SUBCLASS,
}
OUTLINE_CLASSES = {OWL + "Class", *(OL + name for name in ("Prediction", "Image", "Label", "Correction", "Detector"))}
_MAX_QUERY_LENGTH = 4000  # characters; rdflib's parser is slow


def is_outline_query(text: str, prefixes: Mapping[str, str]) -> bool:
    """Return True only if no pattern of the query `text` can match a detail. False is always safe."""
    return len(text) <= _MAX_QUERY_LENGTH and _analyze_query(text, tuple({**prefixes, **PREFIXES}.items()))


@lru_cache(maxsize=64)
def _analyze_query(text: str, prefixes: tuple[tuple[str, str], ...]) -> bool:
    try:
        # The parser caches exceptions, whose frames would keep the caller's store open and locked.
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(parser.parseQuery, text)
        if result.exception():  # the store reports the error
            return False
        declarations, query = result.result()
        namespaces = dict(prefixes) | {d.prefix or "": d.iri for d in declarations if d.name == "PrefixDecl"}
        query = algebra.traverse(query, visitPost=partial(_resolve_name, namespaces))
        query = algebra.traverse(query, visitPost=algebra.translatePath)
    except Exception:  # an undeclared prefix, or a path that rdflib cannot translate
        return False
    has_base = any(declaration.name == "Base" for declaration in declarations)
    return query.name != "DescribeQuery" and not has_base and _is_covered(query, set())


def _resolve_name(namespaces: Mapping[str, str], node: Any) -> URIRef | None:
    is_prefixed_name = isinstance(node, CompValue) and node.name == "pname"
    return (
        URIRef(namespaces[node.prefix or ""] + (node.localname or "").replace("\\", "")) if is_prefixed_name else None
    )


def _is_covered(node: Any, named: Set[Any]) -> bool:
    """Whether no pattern in the syntax tree `node` can match a detail, in solutions that bind the `named` variables."""
    if isinstance(node, list):
        return all(_is_covered(child, named) for child in node)
    if not isinstance(node, CompValue):
        return True
    if node.name not in ("GroupGraphPatternSub", "FakeGroupGraphPatten"):  # the second is of CONSTRUCT WHERE
        return _is_covered([*node.values()], set() if node.name == "SubSelect" else named)
    parts = node.part or []
    # In a group with OPTIONAL, MINUS or a subquery, a match can also remove a solution that would have joined.
    inherited = named if all(part.name in ("TriplesBlock", "Filter") for part in parts) else set()
    bound = set[Any]()
    for part in parts:
        if part.name == "TriplesBlock":
            triples: Any = [triple for terms in part.triples for triple in batched(terms, 3)]
            if (terms := _find_named_terms(triples, inherited | bound)) is None:
                return False
            bound |= terms
        elif part.name != "Filter" and not _is_covered(part, bound):
            return False
    return _is_covered([part for part in parts if part.name == "Filter"], bound)


def _find_named_terms(triples: list[tuple[Any, Any, Any]], named: Set[Any]) -> set[Any] | None:
    """Return the subjects and objects of `triples` if all are named, given those in `named`. Otherwise None."""
    terms = set[Any]()
    while triples:
        covered = [triple for triple in triples if _is_triple_covered(*triple, named | terms)]
        if not covered:
            return None
        terms |= {term for subject, _, value in covered for term in (subject, value)}
        triples = [triple for triple in triples if not any(triple is other for other in covered)]
    return terms


def _is_triple_covered(subject: Any, path: Any, value: Any, named: Set[Any]) -> bool:
    properties = _list_properties(path)
    if None in properties or not DETAIL_PROPERTIES.isdisjoint(properties):
        return False
    if isinstance(subject, URIRef) or subject in named:
        return True
    if isinstance(value, URIRef) and isinstance(path, URIRef) and str(path) == TYPE:
        return str(value) in OUTLINE_CLASSES
    if OUTLINE_PROPERTIES.issuperset(properties) and (isinstance(value, URIRef) or value in named):
        return True
    first = path.args[0] if isinstance(path, paths.SequencePath) else path
    return isinstance(first, URIRef) and str(first) in OUTLINE_PROPERTIES


def _list_properties(path: Any) -> list[str | None]:
    """Return the IRIs in `path`, with None for a variable, an inverse or a negation."""
    if isinstance(path, paths.SequencePath | paths.AlternativePath):
        return [iri for step in path.args for iri in _list_properties(step)]
    if isinstance(path, paths.MulPath):
        return _list_properties(path.path)
    return [str(path) if isinstance(path, URIRef) else None]
