"""Resolution of owl:imports."""

import functools
import http.server
import threading

import pytest

from kg.ontology import MissingImportWarning, Ontology
from tests.helpers import write_file, write_turtle


def format_header(iri, *imports):
    return f"<{iri}> a owl:Ontology " + "".join(f"; owl:imports <{other}> " for other in imports) + ".\n"


def test_catalog_sibling_shipped_and_cyclic_imports_are_resolved(tmp_path):
    write_turtle(tmp_path / "far", ":A a owl:Class .", "a.ttl")
    write_turtle(tmp_path, format_header("urn:b", "urn:main") + ":B a owl:Class .", "any name.ttl")
    entry = '<uri name="urn:a" uri="far/a.ttl"/>'
    write_file(
        tmp_path / "catalog-v001.xml", f'<catalog xmlns="urn:oasis:names:tc:entity:xmlns:xml:catalog">{entry}</catalog>'
    )
    ontology = Ontology(
        write_turtle(tmp_path, format_header("urn:main", "urn:a", "urn:b", "https://ontoleaf.example/core"))
    )
    assert {"A", "B", "Condition"} <= {iri.split("#")[1] for iri in ontology.axioms.classes}
    assert not ontology.missing_imports


def test_import_is_downloaded_only_with_download(tmp_path):
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    write_turtle(tmp_path / "site", ":Far a owl:Class .", "far.ttl")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        path = write_turtle(
            tmp_path, format_header("urn:main", f"http://127.0.0.1:{server.server_port}/far.ttl") + ":A a owl:Class ."
        )
        with pytest.warns(MissingImportWarning, match=r"far\.ttl.*catalog-v001\.xml"):
            assert len(Ontology(path).axioms.classes) == 1
        assert not requests
        assert len(Ontology(path, download=True).axioms.classes) == 2
        server.shutdown()


@pytest.mark.parametrize(
    ("declared", "expected"), [("urn:t/", "urn:t#"), ("urn:", "urn:t#"), ("urn:other#", "urn:other#")]
)
def test_default_prefix_without_entities_is_replaced(declared, expected, tmp_path):
    subclass = "<http://www.w3.org/2000/01/rdf-schema#subClassOf>"
    text = f"@prefix : <{declared}> . <urn:t#A> {subclass} <urn:t#B> . <urn:t#B> {subclass} <urn:other#C> ."
    assert Ontology(write_file(tmp_path / "o.ttl", text)).prefixes[""] == expected
