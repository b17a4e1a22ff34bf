"""The commands that work on data. Their docstrings are their help text."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kg.utils.errors import format_count
from ontoleaf.cli.options import LabelMap, Queries, Root
from ontoleaf.cli.results import CommandResult, Commands
from ontoleaf.visualization import formatting

_MAX_ERRORS = 20


def inspect_data(
    data: Annotated[list[Path], Argument(help="Directories, tables or annotation exports, as for `train`.")],
    ontology: Annotated[str | None, Option(help="Also bind the labels to this ontology.")] = None,
    root: Root = None,
    labels: LabelMap = None,
    queries: Queries = None,
    image_column: Annotated[str, Option(help="The column of image paths.", metavar="NAME")] = "",
    label_column: Annotated[
        str, Option(help="The column of labels, or several joined by commas.", metavar="NAME")
    ] = "",
    image_directory: Annotated[str, Option(help="The directory of the images that a table lists.", metavar="DIR")] = "",
    shapes: Annotated[str, Option(help="What a shape named after a disease outlines: lesion, leaf or auto.")] = "auto",
) -> CommandResult:
    """Check data sets before training. The exit status is 1 if there is an error.

    Reports counts, label bindings, duplicates, leaks between splits and unreadable files.
    """
    from ontoleaf.workflows.inspect_data import inspect  # loads the image libraries

    options = {"image_column": image_column, "label_column": label_column, "image_directory": image_directory}
    result = inspect(*data, ontology=ontology, root=root, labels=labels, queries=queries, shapes=shapes, **options)
    errors = result["errors"]
    if len(errors) > _MAX_ERRORS:
        errors = [
            *errors[: _MAX_ERRORS - 1],
            errors[-1],
            f"... and {len(errors) - _MAX_ERRORS} more (--json lists all)",
        ]
    return CommandResult(result, _format_inspection(result), errors)


def _format_inspection(result: dict[str, Any]) -> str:
    def format_rows(rows: list[dict[str, Any]], *hidden: str) -> str:
        return formatting.format_table(
            rows, [key for key in rows[0] if key not in hidden and any(r[key] for r in rows)]
        )

    datasets, parts = result["datasets"], []
    if label_rows := [row | {"label": row["label"] or "(none)"} for row in result["labels"]]:
        parts = [format_rows(label_rows, "data" if len(datasets) == 1 else ""), format_rows(datasets)]
    counts = [format_count(len(result[f"{noun}s"]), noun) for noun in ("error", "warning")]
    return "\n\n".join([*parts, *(f"Warning: {message}" for message in result["warnings"]), ", ".join(counts)])


COMMANDS: Commands = {"inspect": inspect_data}
