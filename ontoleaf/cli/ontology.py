"""The commands that work on ontologies. Their docstrings are their help text."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import ontoleaf
from kg.utils.errors import format_count
from ontoleaf.cli.options import (
    Data,
    Download,
    Language,
    OntologyArgument,
    OutputDirectory,
    Queries,
    Root,
    RunPath,
    Unseen,
    World,
)
from ontoleaf.cli.results import CommandResult, Commands
from ontoleaf.visualization import formatting

_LARGE_EXPORT_BYTES = 50_000_000
_RESULT_FILE_HELP = "Write to a .csv, .tsv or .json file, or a graph to a .ttl, .nt, .rdf or .jsonld file."


def create_ontology(
    data: Data, out: Annotated[Path, Option("--out", "-o", help="The Turtle file to create.")]
) -> CommandResult:
    """Write a starter ontology from a data set's labels."""
    names = ontoleaf.init(data, out)
    text = f"{out}: {len(names)} labels. Add their symptoms next."
    return CommandResult({"ontology": str(out), "labels": names}, text)


def compile_ontology(
    ontology: OntologyArgument,
    out: OutputDirectory,
    root: Root = None,
    queries: Queries = None,
    world: World = "closed",
    download: Download = False,
    targets: Annotated[Path | None, Option(help="Also write targets.csv, which a large bundle omits, here.")] = None,
) -> CommandResult:
    """Compile an ontology to a bundle of targets and constraints."""
    from bridge.bundle import compile_source  # loads the RDF store and the SAT solver

    if world not in ("closed", "open"):
        raise BadParameter("must be closed or open", param_hint="--world")
    compiled = compile_source(ontology, root=root, queries=queries, world=world, download=download)
    compiled.bundle.save(out)
    if targets:
        compiled.bundle.write_targets(targets)
    summary = compiled.summarize()
    text = ", ".join(format_count(summary[f"{noun}s"], noun) for noun in ("label", "concept", "variable"))
    text += "\nCells: "
    text += ", ".join(f"{count:,} {kind}" for kind, count in summary["cells"].items()) or "none"
    if summary["unused"]:
        text += f"\n`ontoleaf check` lists {format_count(len(summary['unused']), 'axiom')} not used in full."
    return CommandResult(summary, f"{out}: {text}")


def explain_target(
    ontology: OntologyArgument,
    label: Annotated[str, Argument(help="The label, which is a row of targets.csv.")],
    concept: Annotated[str, Argument(help="The concept, such as YellowHalo or 'hasSymptom some YellowHalo'.")],
    root: Root = None,
    queries: Queries = None,
    world: World = "closed",
) -> CommandResult:
    """Show the axioms or the query behind a cell of targets.csv."""
    cell = ontoleaf.why(ontology, label, concept, root=root, queries=queries, world=world)
    return CommandResult(vars(cell), str(cell))


def compare_ontologies(
    old: Annotated[str, Argument(help="The earlier version: an ontology, a bundle or a run.")],
    new: OntologyArgument,
    root: Root = None,
    queries: Queries = None,
    run: Annotated[Path | None, Option(help="List the stale outputs of this run. Default: OLD, if a run.")] = None,
    data: Annotated[Path | None, Option(help="Images or a data set: list the run's predictions that flip.")] = None,
    unseen: Unseen = False,
) -> CommandResult:
    """Compare two versions of an ontology. Lists changed targets, constraints and annotations.

    With a run, it also lists the stale outputs, and with --data the predictions that flip.
    """
    difference = ontoleaf.diff(old, new, root=root, queries=queries, run=run, data=data, unseen=unseen)
    return CommandResult(vars(difference), str(difference), difference.flips["errors"] if difference.flips else ())


def run_query(
    source: Annotated[str, Argument(help="A run, an ontology, a bundle or a SPARQL endpoint's URL.")],
    query: Annotated[str, Argument(help="SPARQL text, a .rq file or a shipped query's name.")],
    root: Root = None,
    download: Download = False,
    out: Annotated[Path | None, Option("--out", "-o", help=_RESULT_FILE_HELP)] = None,
    lang: Language = None,
) -> CommandResult:
    """Run a SPARQL query."""
    results = ontoleaf.query(source, query, root=root, download=download, out=out, lang=lang)
    return CommandResult(results, str(out) if out else formatting.format_solutions(results))


def write_table(
    ontology: Annotated[str, Argument(help="An ontology file, a shipped ontology's name, an endpoint's URL or a run.")],
    out: Annotated[Path, Option("--out", "-o", help="The .xlsx or .csv file to create.")],
    root: Root = None,
    download: Download = False,
) -> CommandResult:
    """Write the disease by symptom matrix as a spreadsheet."""
    result = ontoleaf.table(ontology, out, root=root, download=download)
    counts = (format_count(len(result[f"{noun}s"]), noun) for noun in ("label", "symptom"))
    return CommandResult(result, f"{out}: {' by '.join(counts)}")


def apply_sheet(
    sheet: Annotated[Path, Argument(help="A disease by symptom matrix, as an .xlsx or .csv file.")],
    out: Annotated[Path, Option("--out", "-o", help="The Turtle file to write.")],
    ontology: Annotated[str | None, Option(help="The ontology to edit. Default: create a new one.")] = None,
    root: Root = None,
    download: Download = False,
) -> CommandResult:
    """Convert an edited spreadsheet to OWL."""
    result = ontoleaf.apply(sheet, out, ontology=ontology, root=root, download=download)
    return CommandResult(vars(result), str(result))


def export_ontology(
    run: RunPath,
    out: Annotated[Path, Option("--out", "-o", help="The .owl, .rdf, .ttl, .nt or .jsonld file to write.")],
    summary: Annotated[bool, Option("--summary", help="Omit findings, comparisons, regions and symptoms.")] = False,
) -> CommandResult:
    """Write a run's ontology and predictions as OWL 2 DL."""
    result = ontoleaf.export_owl(run, out, summary=summary)
    text = f"{out}: {format_count(result['predictions'], 'prediction')}"
    if not summary and (size := out.stat().st_size) > _LARGE_EXPORT_BYTES:
        text += f"\nThe file has {size / 1e6:.0f} MB, which an OWL editor opens slowly. --summary writes a smaller one."
    return CommandResult(result, text)


COMMANDS: Commands = {
    "init": create_ontology,
    "compile": compile_ontology,
    "why": explain_target,
    "diff": compare_ontologies,
    "query": run_query,
    "table": write_table,
    "apply": apply_sheet,
    "export-owl": export_ontology,
}
