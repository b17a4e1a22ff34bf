"""Sheets as .csv and .xlsx files."""

import csv
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from kg.utils.errors import InputError
from kg.utils.files import atomic_write, escape_formula, read_text, write_text
from ontoleaf.workflows.spreadsheets.sheet import (
    ALWAYS,
    NEVER,
    SOMETIMES,
    UNKNOWN,
    VALUES,
    Grid,
    Sheet,
    find_header_index,
    has_version_marker,
    parse_grid,
)

SUFFIXES = (".xlsx", ".csv")
MAX_CELLS = 1_000_000
_MAX_COLUMNS = 16_384  # Excel's limit
_SPARE_COUNT = 50  # rows and columns beyond the matrix that get drop-downs and colours too
_COLOURS = {  # fill and font
    ALWAYS: ("2E7D32", "FFFFFF"),
    SOMETIMES: ("FFE08A", "4D3B00"),
    NEVER: ("F4F4F4", "808080"),
    UNKNOWN: ("CFE2F7", "173A5E"),
}
_LEGEND = (
    (ALWAYS, "A typical leaf with this disease shows the symptom."),
    (SOMETIMES, "Only some leaves show it. It is not trained on."),
    (NEVER, "The disease rules it out."),
    (UNKNOWN, "Nobody knows. It is not trained on."),
    ("(empty)", "States nothing. Training takes a symptom that a disease doesn't list for absent."),
    ("new row", "A new disease. Fill in every cell to rule out all other symptoms too."),
    ("new column", "A new symptom. Its header is its name."),
    ("crop, group", "The crop and the superclasses of a new disease."),
    ("synonyms", "Further names, such as those of image directories. Separate them with semicolons."),
    ("to apply", "ontoleaf apply THIS_FILE --ontology ONTOLOGY -o edited.ttl"),
)


def read_sheet(path: Path) -> Sheet:
    """Read an .xlsx file or delimited text. Raises InputError if it is unreadable or malformed."""
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise InputError(f"{path}: save the sheet as .xlsx or .csv.")
    is_workbook = path.suffix.lower() == ".xlsx" or zipfile.is_zipfile(path)
    return parse_grid(_read_workbook(path) if is_workbook else _read_csv(path), str(path))


def write_sheet(path: Path, sheet: Sheet) -> None:
    """Write `sheet` in the format that the suffix of `path` names. Raises InputError if it is too large."""
    grid = sheet.to_grid()
    _check_size(path, len(grid), len(grid[0]))
    if path.suffix.lower() == ".xlsx":
        _write_workbook(path, grid, len(sheet.symptoms))
        return
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(escape_formula, cells) for cells in grid)
    text = output.getvalue()
    write_text(path, text if text.isascii() else "\ufeff" + text)  # Excel detects UTF-8 only by its byte order mark


def _check_size(path: Path, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS or column_count > _MAX_COLUMNS:
        raise InputError(
            f"{path}: {row_count:,} rows by {column_count:,} columns is over the limit of {MAX_CELLS:,} cells "
            f"or {_MAX_COLUMNS:,} columns."
        )


def _clean_cell(value: object) -> str:
    """Collapse whitespace, and reverse `escape_formula`."""
    return re.sub(r"^'(?=[=+@-])", "", " ".join(("" if value is None else str(value)).split()))


def _read_csv(path: Path) -> Grid:
    """The delimiter is the one that gives the widest header."""
    text, candidates = read_text(path), []
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=False)
        try:
            grid = [list(map(_clean_cell, cells)) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}") from None
        index = find_header_index(grid)
        candidates.append((0 if index is None else sum(map(bool, grid[index])), grid))
    grid = max(candidates, key=lambda candidate: candidate[0])[1]
    if text.count('"') % 2 and reader.line_num > len(grid):
        raise InputError(f"{path}, row {len(grid)}: a quotation mark is left open.")
    _check_size(path, len(grid), max(map(len, grid), default=0))
    return grid


def _read_workbook(path: Path) -> Grid:
    """Return the worksheet that `table` wrote, else the first with a header. A merged cell fills its whole range."""
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    try:
        with warnings.catch_warnings(action="ignore"):  # about features that openpyxl would drop on saving
            formulas = openpyxl.load_workbook(content)
            has_formula = any(cell.data_type == "f" for sheet in formulas.worksheets for cell in sheet._cells.values())
            values = openpyxl.load_workbook(content, data_only=True) if has_formula else formulas
    except (zipfile.BadZipFile, KeyError, ValueError, ParseError, OSError):
        raise InputError(f"{path} is damaged, password-protected or not an .xlsx workbook.") from None
    grids = {worksheet.title: _read_worksheet(path, worksheet) for worksheet in values.worksheets}
    titles = [title for title, grid in grids.items() if has_version_marker(grid)]
    if len(titles) > 1:
        raise InputError(f"{path} has a table in both {titles[0]!r} and {titles[1]!r}. Delete one of the worksheets.")
    titles += [title for title, grid in grids.items() if find_header_index(grid) is not None]
    if not titles:
        return []
    for cell in formulas[titles[0]]._cells.values():
        computed = values[titles[0]][cell.coordinate] if cell.data_type == "f" else None
        if computed and computed.value is None and computed.data_type == "n":
            raise InputError(f"{path}, cell {cell.coordinate}: the formula has no stored value. Recalculate and save.")
    return grids[titles[0]]


def _read_worksheet(path: Path, worksheet: Any) -> Grid:
    # `iter_rows` would create a cell for every position up to the last formatted one.
    texts = {position: _clean_cell(cell.value) for position, cell in worksheet._cells.items() if cell.value is not None}
    row_count, column_count = (max((position[axis] for position in texts), default=0) for axis in (0, 1))
    _check_size(path, row_count, column_count)
    for merged in worksheet.merged_cells.ranges:
        text = texts.get((merged.min_row, merged.min_col), "")
        if merged.min_col == merged.max_col or text.casefold() in VALUES:  # not a title that spans columns
            texts |= dict.fromkeys(merged.cells, text)
    return [[texts.get((row + 1, column + 1), "") for column in range(column_count)] for row in range(row_count)]


def _write_workbook(path: Path, grid: Grid, symptom_count: int) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.formatting.rule import CellIsRule
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    workbook, bold = openpyxl.Workbook(), Font(name="Calibri", size=11, bold=True)
    matrix, legend = workbook.worksheets[0], workbook.create_sheet("legend")
    matrix.title, matrix.freeze_panes = "symptoms", "B2"
    centered, wrapped = Alignment(horizontal="center"), Alignment("center", "center", wrap_text=True)
    for row_index, texts in enumerate(grid):
        for column_index, text in enumerate(texts):
            cell = matrix.cell(row_index + 1, column_index + 1, ILLEGAL_CHARACTERS_RE.sub(" ", text) or None)
            if text:
                cell.data_type = "s"  # openpyxl takes "=1+1" for a formula and "#N/A" for an error
            if row_index == 0:
                cell.font, cell.alignment, cell.fill = bold, wrapped, PatternFill("solid", fgColor="DDE5DC")
            elif 0 < column_index <= symptom_count:
                cell.alignment = centered
            if escape_formula(text) != text:
                cell.quotePrefix = True
    for index, texts in enumerate(zip(*grid, strict=True)):
        words = texts[0].split() if 0 < index <= symptom_count else texts
        matrix.column_dimensions[get_column_letter(index + 1)].width = min(max(10, *map(len, words)) + 3, 48)
    matrix.row_dimensions[1].height = 60
    matrix.auto_filter.ref = matrix.dimensions
    matrix.print_title_rows, matrix.print_title_cols = "1:1", "A:A"

    column_count, last_row = len(grid[0]), len(grid) + _SPARE_COUNT
    bounds = [(2, symptom_count + 1), (column_count + 1, min(column_count + _SPARE_COUNT, _MAX_COLUMNS))]
    ranges = " ".join(f"{get_column_letter(a)}2:{get_column_letter(b)}{last_row}" for a, b in bounds if a <= b)
    choices = DataValidation("list", f'"{",".join(VALUES)}"', sqref=ranges, allow_blank=True, showErrorMessage=True)
    choices.error = "Choose always, sometimes, never or unknown, or leave the cell empty."
    matrix.add_data_validation(choices)
    for line in _LEGEND:
        legend.append(line)
    legend.column_dimensions["A"].width, legend.column_dimensions["B"].width = 14, 85
    for value, (fill, font) in _COLOURS.items():
        style = {"fill": PatternFill("solid", fgColor=fill, bgColor=fill), "font": Font(color=font)}
        for worksheet, cells in ((matrix, ranges), (legend, "A1:A4")):
            worksheet.conditional_formatting.add(cells, CellIsRule("equal", [f'"{value}"'], **style))
    with atomic_write(path) as temporary_path:
        workbook.save(temporary_path)
