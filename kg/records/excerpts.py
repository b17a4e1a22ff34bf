"""Reads a part of a prediction file, in a fraction of the time that loading all of it takes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyoxigraph as ox

from kg.rdf.namespaces import OL
from kg.records import integrity
from kg.records.summaries import REMEDY

DETAIL_PROPERTIES = {OL + name for name in ("finding", "comparison", "region", "symptom", "firing")}  # to blank nodes
_BLANK_NODE_PATTERN = re.compile(rb"_:[^\s,;\]]+")
_LINK_PATTERN = re.compile(rb"\n\tol:\w+ _:[^\n]* ;")


def _select_outline_statements(statements: list[bytes]) -> Iterable[bytes]:
    return [_LINK_PATTERN.sub(b"", text) for text in statements if text[:2] != b"_:"]


def read_outline(turtle: bytes, name: str) -> Iterator[ox.Quad]:
    """Yield the triples without a blank node, which leaves out regions, symptoms, findings and comparisons.

    Raises InputError, which includes `name`, if `turtle` is damaged.
    """
    quad: Any
    for quad in integrity.parse_graph(turtle, name, REMEDY, _select_outline_statements):
        if type(quad.object) is not ox.BlankNode and type(quad.subject) is not ox.BlankNode:
            yield quad


def read_prediction(turtle: bytes, name: str, prediction: str) -> ox.Store:
    """Return a store with the IRI `prediction`, its image, its activity and the names of its concepts.

    It may hold other predictions too. Raises InputError, which includes `name`, if `turtle` is damaged.
    """
    node = f"<{prediction}>".encode()

    def select_statements(statements: list[bytes]) -> Iterable[bytes]:
        selected, by_blank_subject = [], defaultdict(list)
        for text in statements[:-1]:
            if text[:2] == b"_:":
                by_blank_subject[text.split(maxsplit=1)[0]].append(text)
            elif node in text or not text.partition(b" ")[2].startswith(b"a ol:Prediction"):
                selected.append(text)
        pending = [text for text in selected if node in text]
        while pending:
            for label in _BLANK_NODE_PATTERN.findall(pending.pop()):
                texts = by_blank_subject.pop(label, [])
                selected += texts
                pending += texts
        return [*selected, statements[-1]]

    store = ox.Store()
    store.extend(list(integrity.parse_graph(turtle, name, REMEDY, select_statements, rename_blank_nodes=True)))
    return store
