"""Turns a table with one row per image, or per box, into samples."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bridge import InputError
from bridge.utils import read_text
from neural.data import annotation_formats, columns, layout, shapes, tables
from neural.data.annotations import Annotation, apply_annotations
from neural.data.file_store import get_store_directory
from neural.data.formats import has_image_suffix
from neural.data.image_paths import locate_images
from neural.data.options import ReadOptions
from neural.data.split_column import read_splits
from neural.data.tables import MISSING_VALUES, Table
from neural.sample import Sample

TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")


def load_table(path: Path, required: Sequence[str] = ("image", "label")) -> Table:
    """Read a CSV, JSON or JSON Lines file of images. Raises InputError if it is malformed."""
    if path.suffix.lower() in (".json", ".jsonl"):
        text = read_text(path)
        if path.suffix.lower() == ".jsonl":
            lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
            return tables.create_table(str(path), ((n, tables.parse_json(line, path, n)) for n, line in lines), "line")
        if not isinstance(records := tables.parse_json(text, path), list):
            raise tables.MissingColumnError(
                f"{path} is neither a list of records nor a COCO file. Give the data set's directory."
            )
        with annotation_formats.report_format_errors(path, "Label Studio"):
            records = [_flatten_task(record) for record in records]
        return tables.create_table(str(path), enumerate(records, 1), "record")

    def is_header(cells: list[str]) -> bool:
        return any(cells[1:]) and not any(map(has_image_suffix, cells))

    def names_image(cells: list[str]) -> bool:
        return any(map(columns.is_image_column, cells))

    fallbacks = [lambda cells: is_header(cells) and names_image(cells), names_image, is_header]
    return tables.read_csv(path, required, *fallbacks)


def _flatten_task(record: Any) -> Any:
    """Return a task of Label Studio's full JSON export as a flat record, and any other `record` unchanged."""
    if not isinstance(record, dict) or not isinstance(record.get("data"), dict):
        return record
    accepted = [annotation for annotation in record.get("annotations", ()) if not annotation.get("was_cancelled")]
    values = [result.get("value", {}) for annotation in accepted[-1:] for result in annotation["result"]]
    choices = [choice for value in values for choice in value.get("choices", ())]
    return record["data"] | {"label": choices, "regions": [value for value in values if "choices" not in value]}


def list_table_samples(table: Table, path: Path, options: ReadOptions, *, labelled: bool = True) -> list[Sample]:
    """Return the samples of `table`, whose paths are relative to its file `path`. Raises InputError if ambiguous.

    Unless `labelled`, the table needs no label column, and splits, regions and further columns are not read.
    """
    if not table.rows:
        return []
    image_column = columns.find_image_column(table, options.image_column)
    region_columns = annotation_formats.find_region_columns(table) if labelled else []
    label_columns = ["label"] if "label" in table.headers else []
    if labelled:
        excluded = [image_column, *region_columns]
        label_columns = columns.find_label_columns(table, excluded, options.label_column, required=not region_columns)
    labels = columns.read_labels(table, label_columns)
    table = _keep_other_columns(table, image_column, label_columns, region_columns)
    splits = read_splits(table) if labelled else [""] * len(labels)
    has_groups = any(not layout.parse_split(row.get("group", "")) for _, row in table.rows)
    hints = [(split or path.stem, label) for split, label in zip(splits, labels, strict=True)]
    roots = options.list_roots(*layout.list_search_roots(path.parent))
    images = locate_images([row["image"] for _, row in table.rows], hints, roots)
    samples: dict[Path | int, Sample] = {}
    store_directory = get_store_directory()
    annotations: dict[Path, Annotation] = {}
    files = annotation_formats.AnnotationFiles(options)
    for (number, row), image, label, split in zip(table.rows, images, labels, splits, strict=True):
        origin = table.get_origin(number)
        cells = {
            name: "" if row.get(name) in MISSING_VALUES else row.get(name, "") for name in columns.RESERVED_COLUMNS
        }
        aux, mask, lesion_mask = (
            path.parent / cells[name].replace("\\", "/") if cells[name] else None
            for name in ("aux", "mask", "lesion_mask")
        )
        if region_columns:
            annotation = annotation_formats.parse_row(row, region_columns, label, image, origin)
            annotations[image] = annotations.get(image, Annotation(origin)).merge_shapes(annotation)
            label = "" if annotation_formats.BOX_COLUMNS[0] in region_columns else label
        elif mask and mask.suffix.lower() in annotation_formats.SUFFIXES:
            annotations[image], mask = files.read_annotation(mask, image), None
        elif lesion_mask and labelled:
            mask = shapes.store_lesion_mask(lesion_mask, mask)
        sample = Sample(image, label, split, cells["group"] if has_groups else "", aux, mask, origin=origin)
        key = number if image.parent.parent == store_directory else image  # equal pixels are copies, not one file
        if (first := samples.setdefault(key, sample)).label != sample.label or first.split != sample.split:
            raise InputError(f"{origin}: {row['image']} has another label or split at {first.origin}. Join labels by ;")
        ignored = (*columns.RESERVED_COLUMNS, *region_columns)
        if labelled and (others := [(name, row[name], origin) for name in row if row[name] and name not in ignored]):
            samples[key] = replace(first, cells=(*first.cells, *others))
    return apply_annotations(list(samples.values()), annotations, options.shapes)


def _keep_other_columns(table: Table, image_column: str, label_columns: Sequence[str], kept: Sequence[str]) -> Table:
    """Return `table` with `image_column` renamed to `image`, and without the label columns."""
    names = [name for name in table.headers if name in kept or name not in (image_column, "image", *label_columns)]
    rows = [(number, {name: row[name] for name in names} | {"image": row[image_column]}) for number, row in table.rows]
    for number, row in rows:
        if row["image"] in ("", *MISSING_VALUES):
            raise InputError(f"{table.get_origin(number)} names no image.")
    return replace(table, headers={name: name for name in (*names, "image")}, rows=rows)
