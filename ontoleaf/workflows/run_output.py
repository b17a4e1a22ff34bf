"""Checks the directory that a run is trained into, and replaces a finished run."""

import shutil
import tempfile
from pathlib import Path

from bridge import InputError
from ontoleaf.storage.run_directory import RunDirectory, check_output_path
from ontoleaf.workflows.outputs import is_occupied


def select_output_path(out: Path, overwrite: bool) -> Path:
    """Return `out`, or the directory beside it in which the replacement of its finished run is trained."""
    if overwrite and (RunDirectory(out).read_record() or {}).get("finished"):
        return out.resolve().with_name(f"{out.resolve().name}.replacement")
    check_run_directory(RunDirectory(out), resumable=True)
    return out


def replace_run(replacement: Path, out: Path) -> None:
    """Both runs exist, under some name, until the new one is in place. Files that are not the run's own are kept."""
    out = out.resolve()
    own_paths = set(vars(RunDirectory(out)).values())
    previous = Path(tempfile.mkdtemp(prefix=f"{out.name}.previous-", dir=out.parent))
    out.rename(previous / out.name)
    replacement.rename(out)
    for path in (previous / out.name).iterdir():
        if out / path.name not in own_paths:
            path.rename(out / path.name)
    shutil.rmtree(previous)


def check_run_directory(run: RunDirectory, *, resumable: bool) -> None:
    """Raise InputError unless `run` is empty, has no checkpoint yet, or is unfinished and `resumable`."""
    check_output_path(run.path)
    if not is_occupied(run.path):
        return
    record, remedy = run.read_record(), "Choose a new or empty directory; nothing was written."
    if record is None:
        raise InputError(f"{run.path} exists and is not a run directory. {remedy}")
    if record.get("finished"):
        raise InputError(f"{run.path} holds a finished run, which --overwrite would replace. {remedy}")
    if run.checkpoint_path.exists() and not resumable:
        raise InputError(f"{run.path} holds an unfinished run with other data, ontology or settings. {remedy}")
