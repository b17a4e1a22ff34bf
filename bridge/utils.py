"""The helpers of `kg.utils` that `neural` uses, since it does not import `kg`."""

from kg.utils.errors import format_count, import_extra, suggest_names  # noqa: F401
from kg.utils.files import atomic_write, format_csv, list_visible_files, read_text, write_text  # noqa: F401
