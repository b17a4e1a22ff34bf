"""Query results as files."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyoxigraph as ox

from kg.rdf.namespaces import PREFIXES, XSD
from kg.utils.errors import InputError
from kg.utils.files import atomic_write, escape_formula, write_text

_RDF_FORMATS = {
    ".ttl": ox.RdfFormat.TURTLE,
    ".nt": ox.RdfFormat.N_TRIPLES,
    ".rdf": ox.RdfFormat.RDF_XML,
    ".jsonld": ox.RdfFormat.JSON_LD,
}
RDF_SUFFIXES = tuple(_RDF_FORMATS)
SUFFIXES = (".csv", ".tsv", ".json", *RDF_SUFFIXES)
_NON_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_TRIPLE_COLUMNS = ["subject", "predicate", "object"]


def write_results(path: Path, results: Mapping[str, Any]) -> None:
    """Write SPARQL results JSON to `path`, whose suffix is one of `SUFFIXES`.

    Raises InputError if the format is RDF and the rows are not triples.
    """
    suffix = path.suffix.lower()
    if suffix == ".json":
        write_text(path, json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    elif suffix in _RDF_FORMATS:
        write_triples(path, _list_triples(path, results), PREFIXES)
    elif "boolean" in results:
        write_text(path, f"{str(results['boolean']).lower()}\n")
    else:
        write_text(path, _format_csv(results) if suffix == ".csv" else _format_tsv(results))


def write_triples(path: Path, triples: Iterable[ox.Triple], prefixes: Mapping[str, str]) -> None:
    """Write `triples` in the syntax that the suffix of `path` names: one of `RDF_SUFFIXES`, else RDF/XML."""
    syntax = _RDF_FORMATS.get(path.suffix.lower(), ox.RdfFormat.RDF_XML)
    used_prefixes = None if syntax == ox.RdfFormat.JSON_LD else dict(prefixes)
    with atomic_write(path) as temporary_path:
        ox.serialize(triples, temporary_path, syntax, prefixes=used_prefixes)
        with temporary_path.open(encoding="utf-8") as file:
            for line in file if syntax == ox.RdfFormat.RDF_XML else ():
                if match := _NON_XML_CHARACTER.search(line):
                    code = f"U+{ord(match[0]):04X}"
                    raise InputError(f"{path}: XML can't represent the character {code}. Write a .ttl file.")


def _parse_solutions(results: Mapping[str, Any]) -> Any:
    return ox.parse_query_results(json.dumps(results), ox.QueryResultsFormat.JSON)


def _list_triples(path: Path, results: Mapping[str, Any]) -> list[ox.Triple]:
    if results["head"].get("vars") != _TRIPLE_COLUMNS:
        raise InputError(f"{path}: RDF needs a CONSTRUCT or DESCRIBE query. Write this result as .csv, .tsv or .json.")
    try:
        return sorted((ox.Triple(*row) for row in _parse_solutions(results)), key=str)
    except (SyntaxError, TypeError) as error:
        raise InputError(f"{path}: the result is not valid RDF: {error}") from None


def _format_csv(results: Mapping[str, Any]) -> str:
    """The SPARQL 1.1 CSV format, with formulas escaped."""

    def format_term(term: Mapping[str, Any] | None) -> str:
        if term is None:
            return ""
        if term["type"] == "triple":
            return f"<<( {' '.join(format_term(term['value'][key]) for key in _TRIPLE_COLUMNS)} )>>"
        text = ("_:" if term["type"] == "bnode" else "") + term["value"]
        is_number = term.get("datatype", "").startswith(XSD) and re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", text)
        return text if is_number else escape_formula(text)

    output, columns = io.StringIO(), results["head"]["vars"]
    rows = ([format_term(row.get(column)) for column in columns] for row in results["results"]["bindings"])
    csv.writer(output).writerows([columns, *rows])
    return output.getvalue()


def _format_tsv(results: Mapping[str, Any]) -> str:
    """The SPARQL 1.1 TSV format. A formula's first character is a Turtle escape, which only SPARQL tools decode."""
    try:
        text = _parse_solutions(results).serialize(format=ox.QueryResultsFormat.TSV).decode()
    except SyntaxError as error:
        raise InputError(f"TSV can't represent this result: {error}. Write a .csv or .json file.") from None
    return re.sub(r'(?:^|(?<=[\t\n]))"([=+@-])', lambda match: f'"\\u{ord(match[1]):04X}', text)
