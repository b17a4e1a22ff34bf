"""The import closure of an ontology, in one store."""

import re
import urllib.parse
import urllib.request
from collections import Counter
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from xml.etree import ElementTree

import pyoxigraph as ox

from kg.owl import syntax
from kg.rdf.namespaces import OWL, SUBCLASS, TYPE, get_local_name, is_builtin
from kg.rdf.sanitize import select_valid_prefixes
from kg.utils.errors import InputError
from kg.utils.files import read_text

SHIPPED = Path(str(files("kg"))).with_name("ontologies")
CATALOG = "catalog-v001.xml"
_SUFFIXES = {".ttl", ".trig", ".owl", ".rdf", ".xml", ".nt", ".nq", ".jsonld", ".json", ".owx", ".ofn", ".omn", ".obo"}
_IMPORTS, _VERSION = ox.NamedNode(OWL + "imports"), ox.NamedNode(OWL + "versionIRI")
_TYPE, _ONTOLOGY = ox.NamedNode(TYPE), ox.NamedNode(OWL + "Ontology")


@dataclass
class Closure:
    """An ontology with its imports. `asserted` has the triples as parsed, without owl:imports."""

    store: ox.Store = field(default_factory=ox.Store)
    asserted: list[ox.Quad] = field(default_factory=list)
    prefixes: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)  # one message per unresolved import


def list_shipped_names() -> list[str]:
    """Return the names of the ontologies that are installed with the package."""
    return sorted(path.stem for path in SHIPPED.glob("*.ttl"))


def load_closure(path: Path, *, download: bool = False) -> Closure:
    """Load the file `path` and its imports. Each document is read once, so imports may be cyclic or repeated.

    With `download`, an HTTP import that is not on disk is fetched. Raises InputError for an unreadable document.
    """
    resolver = _ImportResolver()
    return _follow_imports(resolver.read_document(path), path.resolve(), resolver, download)


def complete_closure(document: syntax.Document, *, download: bool = False) -> Closure:
    """Add the imports of a `document` that came from a Python object or an endpoint."""
    return _follow_imports(document, None, _ImportResolver(), download)


def _follow_imports(first: syntax.Document, path: Path | None, resolver: "_ImportResolver", download: bool) -> Closure:
    closure, pending = Closure(), [(first, path)]
    loaded_paths = {path} if path else set()
    satisfied = _list_ontology_iris(first)
    while pending:
        document, source = pending.pop(0)
        closure.store.bulk_extend(document.triples)
        closure.asserted += [quad for quad in document.triples if quad.predicate != _IMPORTS]
        closure.prefixes = select_valid_prefixes(document.prefixes) | closure.prefixes
        directories = list(dict.fromkeys(file.parent for file in (path, source) if file))
        for iri in sorted({_get_value(quad.object) for quad in document.triples if quad.predicate == _IMPORTS}):
            if iri in satisfied:
                continue
            satisfied.add(iri)
            import_path = resolver.find_file(iri, directories, loaded_paths)
            if import_path is None and not (download and iri.startswith(("http:", "https:"))):
                closure.missing.append(
                    f"The import <{iri}> was not found, so its axioms are not used. Put its file beside the ontology, "
                    f'map it in {CATALOG} with <uri name="{iri}" uri="FILE"/>, or pass --download.'
                )
            elif import_path not in loaded_paths:
                loaded_paths |= {import_path} if import_path else set()
                pending.append(
                    (resolver.read_document(import_path) if import_path else _download_document(iri), import_path)
                )
                satisfied |= _list_ontology_iris(pending[-1][0])
    # Editors keep a default xmlns that ends in "/" when the entities' IRIs use "#".
    is_used = "" in closure.prefixes and _is_namespace_used(closure.prefixes[""], closure.asserted)
    if not is_used and (namespace := _find_main_namespace(first)):
        closure.prefixes |= select_valid_prefixes({"": namespace})
    return closure


def _is_namespace_used(namespace: str, triples: list[ox.Quad]) -> bool:
    pattern = re.compile(re.escape(namespace) + "[^#/]+")
    return any(pattern.fullmatch(_get_value(term)) for quad in triples for term in quad.triple)


def _find_main_namespace(document: syntax.Document) -> str:
    """Return the namespace with the most declared entities, or ""."""
    subjects = (q.subject for q in document.triples if q.predicate.value in (TYPE, SUBCLASS) and q.object != _ONTOLOGY)
    iris = (node.value for node in subjects if isinstance(node, ox.NamedNode) and not is_builtin(node.value))
    counts = Counter(iri.removesuffix(get_local_name(iri)) for iri in iris)
    return max(sorted(counts), key=counts.__getitem__, default="")


class _ImportResolver:
    def __init__(self) -> None:
        self._documents: dict[Path, syntax.Document] = {}

    def read_document(self, path: Path) -> syntax.Document:
        if path not in self._documents:
            self._documents[path] = syntax.parse_document(read_text(path), name=str(path), base=path.resolve().as_uri())
        return self._documents[path]

    def find_file(self, iri: str, directories: list[Path], loaded: set[Path]) -> Path | None:
        """Search the catalogs, the siblings that declare `iri`, the shipped ontologies, and then by file name."""
        for directory in directories:
            if (mapped := _read_catalog(directory).get(iri)) and mapped.is_file():
                return mapped.resolve()
        if directories and iri.startswith("file:") and (local := _resolve_file_uri(iri, directories[0])).is_file():
            return local.resolve()
        name, shipped = urllib.parse.unquote(get_local_name(iri)), _read_catalog(SHIPPED).get(iri)
        paths = (path for directory in directories for path in sorted(directory.iterdir()))
        siblings = [path for path in paths if path.suffix.lower() in _SUFFIXES and path.is_file()]
        name_matches = [path for path in siblings if name in (path.name, path.stem) and path not in loaded]
        for sibling in name_matches if shipped else dict.fromkeys(name_matches + siblings):
            try:
                if iri.rstrip("#/").encode() in sibling.read_bytes() and iri in _list_ontology_iris(
                    self.read_document(sibling)
                ):
                    return sibling
            except InputError:
                if sibling in name_matches:  # any other sibling need not be an ontology
                    raise
        return shipped.resolve() if shipped else next((path for path in name_matches if path.name == name), None)


def _get_value(term: object) -> str:
    return getattr(term, "value", "")


def _list_ontology_iris(document: syntax.Document) -> set[str]:
    ontology_iris = {
        _get_value(quad.subject) for quad in document.triples if quad.object == _ONTOLOGY and quad.predicate == _TYPE
    }
    versions = {_get_value(quad.object) for quad in document.triples if quad.predicate == _VERSION}
    return {iri.rstrip("#/") + end for iri in ontology_iris | versions for end in ("", "#", "/")}


def _resolve_file_uri(uri: str, directory: Path) -> Path:
    return directory / urllib.request.url2pathname(urllib.parse.urlsplit(uri).path)


def _read_catalog(directory: Path) -> dict[str, Path]:
    path = directory / CATALOG
    if not path.is_file():
        return {}
    try:
        entries = ElementTree.fromstring(read_text(path)).iterfind(".//{*}uri")
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: XML error: {error}") from None
    return {entry.get("name", ""): _resolve_file_uri(entry.get("uri", ""), directory) for entry in entries}


def _download_document(iri: str) -> syntax.Document:
    request = urllib.request.Request(iri, headers={"Accept": "text/turtle, application/rdf+xml;q=0.9, */*;q=0.1"})
    try:
        with urllib.request.urlopen(request, timeout=60) as response:
            return syntax.parse_document(response.read().decode("utf-8-sig"), name=iri, base=iri)
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"The import <{iri}> could not be downloaded: {error}") from None
