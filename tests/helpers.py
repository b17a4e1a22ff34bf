import csv
import json
import multiprocessing
import os
import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import ontoleaf
from benchmarks.owl import HEADER
from bridge.theory.types import CELL_MEANINGS
from neural.inference.runner import InferenceRunner
from neural.runtime import device
from ontoleaf.cli.app import app
from ontoleaf.inference.predictor import DecodingOptions
from ontoleaf.server.service import WorkbenchService

ROOT = Path(__file__).parents[1]
ORCHARD = ROOT / "tests" / "data" / "orchard.omn"
TINY = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "epochs": 3, "device": "cpu"}
TINY_DOST = TINY | {"model": "dost", "backbone": "test_vit", "image_size": 64, "frozen_blocks": 4, "fuse_after": 5}
TINY_DOST |= {"aux_width": 24, "fusion_width": 16, "token_share": 0.75, "views": 2, "lr": 3e-4, "head_lr": 1e-3}
COLOURS = {"Scab": (40, 40, 40), "Rust": (200, 110, 20), "Blight": (120, 30, 150), "Healthy": (40, 170, 50)}
needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="HermiT needs Java")


def get_dataset_path(name):
    if not os.environ.get("ONTOLEAF_DATA"):
        pytest.skip("ONTOLEAF_DATA is not set")
    return Path(os.environ["ONTOLEAF_DATA"]).resolve() / name


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_turtle(directory, body, name="test.ttl"):
    return write_file(directory / name, f"{HEADER}@prefix : <https://example.org/t#> .\n{body}")


def describe_cell(bundle, label, concept):
    return " ".join(CELL_MEANINGS[bundle.cells[bundle.bind(label), bundle.binder.resolve_column(concept)]]).strip()


def write_photo(path, colour, seed):
    """Coarse noise around a colour: easy to classify, and no two are near-duplicates."""
    pixels = np.random.default_rng(seed).normal(colour, 14, (16, 16, 3)).clip(0, 255).astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).resize((48, 48)).save(path)
    return path


def write_photos(directory, colours=COLOURS, count=14, seed=0):
    for index, (name, colour) in enumerate(colours.items()):
        for image_index in range(count):
            write_photo(directory / name / f"{image_index}.png", colour, [seed, index, image_index])
    return directory


def write_csv(path, rows, header=("image", "label")):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def run_cli(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def _run_cli_in_environment(args, environment):
    os.environ.update(environment)
    torch.set_num_threads(1)
    run_cli(*args)


def start_cli_process(*args, environment=None):
    """Start a command in a new process. It is forked from a server that imports the training code only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "ontoleaf.workflows.training"])
    process = context.Process(target=_run_cli_in_environment, args=(args, os.environ | (environment or {})))
    process.start()
    return process


def run_cli_json(*args, status=0):
    return json.loads(run_cli(*args, "--json", status=status).stdout)


def read_directory_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"))


def load_in_float32(directory):
    """Load the run on the CPU in float32, so that its outputs don't depend on the test machine."""
    run = ontoleaf.load(directory)
    hardware = device.Hardware(torch.device("cpu"), torch.float32, 0)
    with mock.patch("ontoleaf.inference.predictor.select_hardware", return_value=hardware):
        assert str(run.predictor.runner.hardware) == "cpu, float32"
    return run


def create_runner(model):
    return InferenceRunner(model, device.select_hardware(model.config))


def decode_logits(decoder, logits, evidence=None):
    scores, beliefs = decoder.compute_scores(logits, evidence), decoder.apply_user_evidence(logits, evidence)
    return decoder.head.decode_scores(scores, beliefs, evidence and evidence.hard)


def create_service(run):
    return WorkbenchService(run.explainer, run._create_grader(None, DecodingOptions()), None, False)
