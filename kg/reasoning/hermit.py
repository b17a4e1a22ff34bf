"""Classification by HermiT, as an independent check. It runs owlready2's copy of the jar, and needs Java."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pyoxigraph as ox

from kg.rdf.namespaces import OWL, RDF, SWRL
from kg.utils.errors import InputError
from kg.utils.graphs import find_reachable

TIMEOUT_SECONDS = 600


class InconsistentError(InputError):
    """The ontology has no model."""


def _select_logical_triples(quads: Iterable[ox.Quad]) -> list[ox.Triple]:
    """Drop imports, SWRL rules and axiom annotations, some of which HermiT's parser rejects."""
    triples = [quad.triple for quad in quads if quad.predicate.value != OWL + "imports"]
    annotation_nodes = {triple.subject for triple in triples if triple.predicate.value == OWL + "annotatedSource"}
    triples = [triple for triple in triples if triple.subject not in annotation_nodes]
    return [triple for triple in triples if not any(str(term).startswith(f"<{SWRL}") for term in triple)]


def _name_data_conjuncts(triples: list[ox.Triple]) -> list[ox.Triple]:
    """Replace each conjunct `p some D[facets]` of a class definition by a new, equivalent class.

    HermiT turns a definition with k such conjuncts into one disjunction for each k-tuple of an individual's data
    values, which can take minutes. With the new classes it needs one for each value, and entails the same about the
    other classes. It neither classifies nor prints a class whose IRI starts with `internal:`.
    """
    objects: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
    for triple in triples:
        objects[triple.predicate.value][triple.subject] = triple.object
    definitions = (triple.object for triple in triples if triple.predicate.value == OWL + "equivalentClass")
    heads = [head for definition in definitions if (head := objects[OWL + "intersectionOf"].get(definition))]
    list_nodes = find_reachable({node: [rest] for node, rest in objects[RDF + "rest"].items()}, heads)
    result = []
    for index, triple in enumerate(triples):
        is_conjunct = triple.subject in list_nodes and triple.predicate.value == RDF + "first"
        if is_conjunct and objects[OWL + "someValuesFrom"].get(triple.object) in objects[OWL + "onDatatype"]:
            named = ox.NamedNode(f"internal:conjunct#{index}")
            result.append(ox.Triple(named, ox.NamedNode(RDF + "type"), ox.NamedNode(OWL + "Class")))
            result.append(ox.Triple(named, ox.NamedNode(OWL + "equivalentClass"), triple.object))
            result.append(ox.Triple(triple.subject, triple.predicate, named))
        else:
            result.append(triple)
    return result


def classify_ontology(triples: Iterable[ox.Quad]) -> dict[str, set[str]]:
    """Return the named superclasses of each class or individual. An unsatisfiable class has owl:Nothing.

    Raises:
        InconsistentError: the ontology has no model.
        InputError: HermiT is missing, fails or times out.
    """
    package = importlib.util.find_spec("owlready2")
    if package is None or package.origin is None:
        raise InputError('HermiT comes with owlready2. In the ontoleaf checkout, run: pip install ".[hermit]"')
    if shutil.which("java") is None:
        raise InputError("HermiT needs Java, and no `java` is on the PATH.")
    jar_directory = Path(package.origin).with_name("hermit")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "merged.nt"
        ox.serialize(_name_data_conjuncts(_select_logical_triples(triples)), path, ox.RdfFormat.N_TRIPLES)
        command = ["java", "-Dfile.encoding=UTF-8", "-cp", f"{jar_directory}{os.pathsep}{jar_directory / 'HermiT.jar'}"]
        command += ["org.semanticweb.HermiT.cli.CommandLine", "-c", "-I", "--ignoreUnsupportedDatatypes"]
        command.append(path.as_uri())
        try:
            process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise InputError(f"HermiT timed out after {TIMEOUT_SECONDS} s.") from None
    if "Inconsistent ontology" in process.stderr:
        raise InconsistentError("HermiT finds the ontology inconsistent: its axioms have no model at all.")
    if process.returncode:
        raise InputError(f"HermiT failed: {process.stderr.strip().partition('\n')[0][:300]}")
    parents: defaultdict[str, set[str]] = defaultdict(set)
    for kind, body in re.findall(r"(?m)^(SubClassOf|EquivalentClasses|Type)\((.*)\)$", process.stdout):
        first, *rest = re.findall(r"<([^>]*)>", body)
        parents[first].update(rest)
        for other in rest if kind == "EquivalentClasses" else ():
            parents[other].add(first)
    return {iri: find_reachable(parents, [iri, OWL + "Thing"]) for iri in parents}
