"""Distributed, accelerated and interrupted training give the same result."""

import csv
import json
import socket
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file

import ontoleaf
from neural.models.layers.frozen_blocks import FrozenBlocks
from tests.helpers import ORCHARD, TINY, TINY_DOST, start_cli_process, write_file

# The 40 training images do not divide evenly into batches or between processes.
SETTINGS = TINY_DOST | {
    "epochs": 4,
    "batch_size": 13,
    "precision": "32",
    "average": 0.7,
}
# Runs `python -m ontoleaf` once per command. All ranks append their output to the same files.
TORCHRUN_SCRIPT = """
import json, os, runpy, sys
for name, arguments in json.loads(sys.argv[1]).items():
    for descriptor, suffix in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(f"{name}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    sys.argv[1:] = arguments
    try:
        runpy.run_module("ontoleaf", run_name="__main__")
    except SystemExit as error:
        if error.code:
            raise
    sys.stdout.flush()
"""


def train_run(leaf_directory, out, **settings):
    return ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=out, **SETTINGS | settings)


def build_train_arguments(leaf_directory, out, settings):
    arguments = ["train", leaf_directory, "--ontology", ORCHARD, "--root", "Condition", "-o", out, "--json"]
    return [*map(str, arguments), *(f"{key}={value}" for key, value in settings.items())]


def wait_for_exit(process, timeout=300):
    """Return the exit code of `process`, which is killed after `timeout` seconds."""
    process.join(timeout)
    process.kill()
    process.join()
    return process.exitcode


def assert_runs_match(first, second):
    """Adam turns the rounding noise of a gradient that is truly zero into steps, so outputs are compared."""
    logits = [load_file(run.folder / "calibration.safetensors")["reference"] for run in (first, second)]
    torch.testing.assert_close(*logits, atol=2e-3, rtol=1e-3)
    for first_epoch, second_epoch in zip(first.metrics["history"], second.metrics["history"], strict=True):
        assert first_epoch == pytest.approx(second_epoch, abs=1e-4)


@pytest.fixture(scope="module")
def baseline_run(leaf_directory, tmp_path_factory):
    return train_run(leaf_directory, tmp_path_factory.mktemp("plain") / "run")


@pytest.mark.parametrize("settings", [{"accumulate": 3}, {"workers": 2}, {"compile": True}])
def test_performance_settings_do_not_change_the_result(settings, baseline_run, leaf_directory, tmp_path):
    with torch.compiler.set_stance(force_backend="aot_eager"):  # traces as usual, and needs no C++ compiler
        assert_runs_match(baseline_run, train_run(leaf_directory, tmp_path / "run", **settings))


def test_second_run_reuses_cached_activations(baseline_run, leaf_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(FrozenBlocks, "_run_blocks", None)
    assert train_run(leaf_directory, tmp_path / "run").metrics == baseline_run.metrics
    with pytest.raises(TypeError):  # different weights miss the cache
        train_run(leaf_directory, tmp_path / "other", seed=1)


@pytest.fixture(scope="module")
def torchrun_directory(leaf_directory, tmp_path_factory):
    """The runs `default` and `dost` with their output. One launch trains both, since the imports take most of it."""
    directory, settings_by_name = tmp_path_factory.mktemp("torchrun"), {"default": TINY, "dost": SETTINGS}
    commands = {name: build_train_arguments(leaf_directory, name, values) for name, values in settings_by_name.items()}
    options = ["--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
    script = write_file(directory / "script.py", TORCHRUN_SCRIPT)
    command = [sys.executable, "-m", "torch.distributed.run", *options, script, json.dumps(commands)]
    process = subprocess.run(command, cwd=directory, timeout=300)
    assert process.returncode == 0, "".join(path.read_text() for path in directory.glob("*.stderr"))
    return directory


def test_two_torchrun_processes_match_one_process(baseline_run, torchrun_directory):
    stdout, stderr = ((torchrun_directory / f"dost.{suffix}").read_text() for suffix in ("stdout", "stderr"))
    assert json.loads(stdout)["validation"]["n"] == 8 and stderr.count("epoch 1:") == 1
    assert_runs_match(baseline_run, ontoleaf.load(torchrun_directory / "dost"))


def test_the_default_model_fits_its_heads_once_and_shares_them_between_processes(
    torchrun_directory, leaf_directory, tmp_path
):
    expected = ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=tmp_path / "one", **TINY)
    assert_runs_match(expected, ontoleaf.load(torchrun_directory / "default"))


def test_two_slurm_nodes_match_one_process(baseline_run, leaf_directory, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    slurm_variables = {"NTASKS": 2, "STEP_NUM_TASKS": 2, "NNODES": 2, "NTASKS_PER_NODE": 1, "LOCALID": 0, "JOB_ID": 1}
    processes = [
        start_cli_process(
            *build_train_arguments(leaf_directory, tmp_path / "run", SETTINGS | {"accumulate": 2}),
            environment={
                f"SLURM_{key}": str(value)
                for key, value in (slurm_variables | {"PROCID": rank, "NODEID": rank}).items()
            }
            | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)},
        )
        for rank in range(2)
    ]
    assert [wait_for_exit(process) for process in processes] == [0, 0]
    assert_runs_match(baseline_run, ontoleaf.load(tmp_path / "run"))


def test_killed_run_resumes_to_the_same_weights(leaf_directory, tmp_path):
    settings = {"epochs": 12, "patience": 12, "workers": 1}
    process = start_cli_process(*build_train_arguments(leaf_directory, tmp_path / "resumed", SETTINGS | settings))
    while not (tmp_path / "resumed" / "resume.ckpt").exists() and process.is_alive():
        time.sleep(0.01)
    process.kill()
    assert wait_for_exit(process) == -9
    for name in ("resumed", "uninterrupted"):
        train_run(leaf_directory, tmp_path / name, **settings)
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "weights.safetensors") for name in ("uninterrupted", "resumed"))
    )
    assert not list(tmp_path.rglob("*.part"))


def test_csv_and_tensorboard_logs_match_the_history(leaf_directory, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train_run(leaf_directory, tmp_path / "run", tensorboard=True)
    expected = pytest.approx([epoch["val_loss"] for epoch in run.metrics["history"]])
    with (run.folder / "log.csv").open() as file:
        assert [float(row["val_loss"]) for row in csv.DictReader(file)] == expected
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("val_loss")] == expected and events.Scalars("step_loss")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "bf16"), *(pytest.param("cuda", kind, marks=pytest.mark.gpu) for kind in ("bf16", "fp16"))],
)
def test_mixed_precision_loss_is_close_to_float32(device, precision, baseline_run, leaf_directory, tmp_path):
    run = train_run(leaf_directory, tmp_path / "run", device=device, precision=precision)
    assert run.metrics["history"][-1]["loss"] == pytest.approx(baseline_run.metrics["history"][-1]["loss"], rel=0.2)
