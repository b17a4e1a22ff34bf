"""ONNX export of `probe` and `finetune`. Each other model's tests check the same contract."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import ExifTags, Image, ImageCms

import ontoleaf
from neural.data.images import read_photo
from tests import contract
from tests.helpers import (
    ORCHARD,
    ROOT,
    TINY,
    load_in_float32,
    read_code_blocks,
    run_cli,
    run_cli_json,
    write_file,
    write_photo,
    write_photos,
)


@pytest.fixture(scope="module")
def export_result(trained_run_path, tmp_path_factory):
    """The output of `export --json` for the `probe` run."""
    return run_cli_json("export", trained_run_path, "-o", tmp_path_factory.mktemp("export") / "m.onnx")


def test_probe_meets_the_contract_and_exports_no_source_path(run, export_result, leaf_directory, tmp_path):
    outlier = write_photo(tmp_path / "strange.png", (250, 250, 250), 0)
    photos = [*sorted(leaf_directory.glob("*/0.png")), outlier]
    contract.check_report_and_workbench(run, photos)
    outputs = contract.check_onnx_file(run, photos, export_result["model"])
    assert outputs["unknown"].tolist() == [False] * 4 + [True]
    assert str(ROOT).encode() not in Path(export_result["model"]).read_bytes()


def test_export_applies_given_facts_and_unseen_labels(tmp_path):
    colours = {"Tomato___healthy": (40, 170, 50), "Tomato___Late_blight": (90, 60, 20), "Potato___healthy": (0, 90, 90)}
    data = write_photos(tmp_path / "data", colours, 8)
    run = ontoleaf.train(data, ontology="plantvillage", out=tmp_path / "run", model="finetune", **TINY)
    outputs = contract.check_onnx_parity(
        run, sorted(data.glob("*/0.png")), tmp_path, given="Potato;not YellowHalo", unseen=True
    )
    assert all("potato" in run.bundle.diagnosis_name(index) for index in outputs["diagnosis"])


def test_documented_program_matches_predict_under_an_edited_ontology(
    run, leaf_directory, tmp_path, monkeypatch, capsys
):
    edited = write_file(tmp_path / "edited.omn", ORCHARD.read_text().replace("apple scab", "black spot"))
    contract.check_onnx_parity(run, sorted(leaf_directory.glob("*/0.png")), tmp_path, ontology=edited)
    monkeypatch.chdir(tmp_path)
    Image.open(leaf_directory / "Scab" / "0.png").save("leaf.jpg", quality=100, subsampling=0)
    exec(read_code_blocks("workbench.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("black spot")
    assert_documented_preprocessing_matches_predict(run, leaf_directory, edited)


def test_export_command_writes_a_model_with_a_dynamic_batch_size(run, export_result, tmp_path):
    assert "must end in .onnx" in run_cli("export", run.folder, "-o", tmp_path / "run.json", status=1).stderr
    assert export_result["inputs"] == {"image": ["batch", 32, 32, 3]}
    session = onnxruntime.InferenceSession(export_result["model"])
    assert session.get_inputs()[0].shape == export_result["inputs"]["image"]
    (probabilities,) = session.run(["probabilities"], {"image": np.zeros((7, 32, 32, 3), np.uint8)})
    assert probabilities.sum(1) == pytest.approx(1)


def assert_documented_preprocessing_matches_predict(run, leaf_directory, ontology):
    """Run the documented program on transparent, rotated and non-sRGB photos, with ./model.onnx."""
    run, opaque = load_in_float32(run.folder), Image.open(leaf_directory / "Rust" / "0.png").crop((0, 0, 48, 30))
    transparent, exif = opaque.copy(), Image.Exif()
    transparent.putalpha(Image.linear_gradient("L").resize(opaque.size))
    exif[ExifTags.Base.Orientation] = 6
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = re.sub(rb"[rb]XYZ", lambda tag: {b"rXYZ": b"bXYZ", b"bXYZ": b"rXYZ"}[tag[0]], srgb_profile)
    for image, options in (
        (transparent, {"format": "PNG"}),
        (opaque.quantize(4), {"format": "PNG", "transparency": 0}),
        (opaque, {"format": "JPEG", "exif": exif}),
        (transparent, {"format": "PNG", "exif": exif, "icc_profile": swapped_profile}),
    ):
        image.save("leaf.jpg", **options)
        variables = {}
        exec(read_code_blocks("workbench.md", "python")[0], variables)
        assert np.array_equal(variables["photo"], read_photo(Path("leaf.jpg"), 32).resize((32, 32), Image.BICUBIC))
        (expected,) = run.predict("leaf.jpg", ontology=ontology)
        (novelty,) = variables["session"].run(["novelty"], {"image": np.asarray(variables["photo"])[None]})
        assert variables["diagnoses"][variables["diagnosis"]]["name"] == expected["label"]
        assert novelty[0] == pytest.approx(expected["novelty"], abs=0.1, rel=0.02)
