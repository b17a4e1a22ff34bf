"""Each command that writes is interrupted at its renames: stored files stay intact, and a rerun completes.

A copy of the directory just before a rename is the state that a kill would leave, temporary files included.
"""

import copy
import os
import shutil
from pathlib import Path

import pytest

import ontoleaf
from ontoleaf.inference import export
from tests.helpers import ORCHARD, ROOT, TINY, read_directory_contents, run_cli, write_file, write_photos

SETTINGS = [f"{key}={value}" for key, value in (TINY | {"epochs": 2}).items()]
PLAN = f"data: leaves\nontology: {ORCHARD}\nroot: Condition\nseeds: [0, 1]\nsettings: {TINY | {'model': 'probe'}}\n"
CROPS = {"Tomato___healthy": (40, 170, 30), "Tomato___Bacterial_spot": (150, 90, 30)}
CROPS |= {"Peach___healthy": (40, 170, 60), "Peach___Bacterial_spot": (150, 90, 60)}
COMMANDS = [
    ("", "init leaves -o new.ttl"),
    ("", "predict run leaves/Rust -o old.csv"),
    ("", "explain run leaf.png -o why.png"),
    ("", "report run leaves --split all -o r.html"),
    ("", "export run -o m.onnx"),
    ("", "experiment plan.yaml -o out"),
    ("", "cross-crop crops --ontology crops.ttl --crop peach -o out " + " ".join(SETTINGS)),
    ("", "demo -o out " + " ".join(SETTINGS)),
    ("-severity", "predict run leaf.png --overlays drawn"),
    ("-dual-encoder", "enrol run Blight leaves/Blight"),
    ("-cdpnet", "prototypes run -o all.png"),
    ("-cdpnet", "strike run 0 -o out"),
]


def read_visible_files(directory):
    return {
        path: content
        for path, content in read_directory_contents(directory).items()
        if not any(p[0] == "." for p in path.parts)
    }


@pytest.fixture
def cached_onnx_conversion(monkeypatch):
    """Trace the network once per test. The conversion writes no file, and each rerun has the same network."""
    convert, models = export._convert_to_onnx, []

    def convert_once(*arguments):
        if not models:
            models.append(convert(*arguments))
        return copy.deepcopy(models[0])

    monkeypatch.setattr(export, "_convert_to_onnx", convert_once)


@pytest.mark.usefixtures("cached_onnx_conversion")
@pytest.mark.parametrize(("model", "command"), COMMANDS, ids=[command.split()[0] for _, command in COMMANDS])
def test_kill_leaves_no_partial_file(model, command, leaf_directory, tmp_path, monkeypatch):
    working_directory = tmp_path / "work"
    shutil.unpack_archive(ROOT / "tests" / "data" / f"format-1{model}.zip", working_directory)
    shutil.copytree(leaf_directory, working_directory / "leaves")
    if "crops" in command:
        ontoleaf.init(write_photos(working_directory / "crops", CROPS, 8), working_directory / "crops.ttl")
    monkeypatch.setattr("ontoleaf.workflows.demo._IMAGE_COUNTS", {"train": 3, "val": 1, "test": 1})
    write_file(working_directory / "plan.yaml", PLAN)
    write_file(working_directory / "old.csv", "image,class,label,probability,unknown\n")
    before, renamed, crash_states, rename = read_visible_files(working_directory), [], [], os.replace

    def record_rename(source, target):
        if Path(target).absolute().is_relative_to(working_directory):
            renamed.append(Path(target).absolute().relative_to(working_directory))
            if not crash_states or "synthetic" not in Path(target).name:
                crash_states.append(shutil.copytree(working_directory, tmp_path / str(len(crash_states))))
        rename(source, target)

    monkeypatch.chdir(working_directory)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", record_rename)
        run_cli(*command.split())
    after = read_visible_files(working_directory)
    changed = {path for path in after if after[path] != before.get(path)}
    assert changed and all(any(map(path.is_relative_to, renamed)) for path in changed)
    for crash_state in {crash_states[0], crash_states[len(crash_states) // 2], crash_states[-1]}:
        remaining = read_visible_files(crash_state)
        assert all(remaining[path] in (content, after[path]) for path, content in before.items())
        monkeypatch.chdir(crash_state)
        run_cli(*command.split())
        assert {path for path in after if "predictions" not in path.parts} <= read_visible_files(crash_state).keys()
        assert ontoleaf.load("run").query("ASK { ?p a ol:Prediction }")["boolean"]
