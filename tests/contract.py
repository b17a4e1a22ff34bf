"""Assertions that hold for every model: the report, the workbench's panels, and ONNX parity."""

import json
from contextlib import closing

import numpy as np
import onnxruntime
import pytest
import torch

from neural.data.sources import list_inference_samples
from ontoleaf.server.service import Upload
from ontoleaf.storage.snapshots import compile_edited_ontology
from tests.helpers import create_service, load_in_float32


def check_model_contract(run, photos, output_directory, aux=None):
    """Assert the whole contract for `run` on the image paths `photos`. Returns the ONNX outputs by name."""
    check_report_and_workbench(run, photos, aux)
    return check_onnx_parity(run, photos, output_directory, aux)


def check_report_and_workbench(run, photos, aux=None):
    """Assert that `run` has a report, and that the workbench predicts, explains and draws the first of `photos`."""
    assert "For the ontologist" in (run.folder / "report.html").read_text(encoding="utf-8")
    aux_path = list_inference_samples(photos[:1], aux)[0].aux
    uploads = Upload("a.png", photos[0].read_bytes()), aux_path and Upload("b.tif", aux_path.read_bytes())
    with closing(create_service(run)) as service:
        result = service.predict_upload(*uploads, [], None)
        stored = service.explain_prediction(result["prediction"])
        assert all(stored[key] == result[key] for key in ("photo", "label", "why"))
        assert service.draw_pictures(stored)[0]["url"].startswith("data:image/jpeg")


def check_onnx_parity(run, photos, output_directory, aux=None, **options):
    """Assert that the model exported with `options` agrees with `Run.predict`. Returns the ONNX outputs by name."""
    run.export(output_directory / "model.onnx", **options)
    return check_onnx_file(run, photos, output_directory / "model.onnx", aux, **options)


def check_onnx_file(run, photos, path, aux=None, **options):
    """As `check_onnx_parity`, for the model that was exported to `path`."""
    run = load_in_float32(run.folder)  # the ONNX model computes in float32
    session, expected = onnxruntime.InferenceSession(path), run.predict(photos, aux=aux, **options)
    (samples,) = run.predictor.decode_samples(list_inference_samples(photos, aux))
    dataset = run.predictor.runner.pipeline.create_image_dataset(samples)
    items = [dataset(index, 0) for index in range(len(samples))]
    feed = {"image": torch.stack([item["image"] for item in items]).permute(0, 2, 3, 1).numpy()}
    if aux:
        channels = torch.stack([item["aux"] for item in items]).permute(0, 2, 3, 1).numpy()
        feed["aux"] = np.where(channels[..., -1:] > 0, channels[..., :-1], np.nan)
    outputs = dict(zip([output.name for output in session.get_outputs()], session.run(None, feed), strict=True))
    diagnoses = json.loads(session.get_modelmeta().custom_metadata_map["diagnoses"])
    assert [diagnoses[index]["classes"] for index in outputs["diagnosis"]] == [row["classes"] for row in expected]
    assert outputs["probabilities"].max(1) == pytest.approx([row["probability"] for row in expected], abs=0.01)
    assert outputs["novelty"] == pytest.approx([row["novelty"] for row in expected], abs=0.1, rel=0.02)
    threshold = float(run.predictor.calibration.threshold)
    for row, is_unknown, novelty in zip(expected, outputs["unknown"], outputs["novelty"], strict=True):
        straddles_threshold = (novelty > threshold) != (row["novelty"] > threshold)  # by rounding, as bounded above
        assert is_unknown == row["unknown"] or straddles_threshold
    bundle = compile_edited_ontology(run.directory, options["ontology"]).bundle if "ontology" in options else run.bundle
    for row, assignment in zip(expected, outputs["assignment"], strict=True):
        decoded_groups = [group for group, value in zip(bundle.concepts_by_variable, assignment, strict=True) if value]
        assert [str(concept) for group in decoded_groups for concept in group] == row["concepts"]
        literals = {variable + 1 if value else -variable - 1 for variable, value in enumerate(assignment)}
        assert all(literals.intersection(clause) for _, clauses in bundle.iterate_clauses() for clause in clauses)
    single_output = session.run(["probabilities"], {name: value[:1] for name, value in feed.items()})[0]
    assert single_output == pytest.approx(outputs["probabilities"][:1], abs=1e-4)
    return outputs
