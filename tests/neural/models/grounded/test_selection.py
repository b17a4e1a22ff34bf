import pytest
import torch

import ontoleaf
from bridge.bundle import compile_source
from neural.data.loading import Split
from neural.models.grounded import selection
from neural.models.grounded.config import GroundedConfig
from neural.sample import UNLABELLED_SOURCE, Sample
from ontoleaf.workflows.training_job import TrainingJob
from tests.helpers import ORCHARD, TINY, write_photo


@pytest.mark.parametrize(
    ("count", "side", "expected"), [(400, 320, [448]), (1200, 320, [336]), (3000, 320, []), (400, 200, [])]
)
def test_a_larger_size_needs_the_budget_and_the_pixels(count, side, expected, tmp_path):
    path = write_photo(tmp_path / "a.png", (0, 0, 0), 0)
    selection.read_photo(path, 224).resize((side, side)).save(path)
    assert selection._find_larger_size(GroundedConfig(scenes=count // 2), [Sample(path)] * count) == expected


def test_a_clearly_better_candidate_is_trained_recorded_and_reused(leaf_directory, tmp_path, monkeypatch):
    score_candidates = selection._score_candidates

    def handicap_default(*arguments):
        default, other = score_candidates(*arguments)
        return [default | {"accuracy": other["accuracy"] - 0.1, "squared_error": other["squared_error"] + 1}, other]

    monkeypatch.setattr(selection, "_MIN_VALIDATION_IMAGES", 8)
    monkeypatch.setattr(selection, "_score_candidates", handicap_default)
    run = ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=tmp_path, **TINY)
    assert [(row["settings"], row["selected"]) for row in run.record["candidates"]] == [
        ({"tuned_blocks": 0, "texture_weight": 0.25}, False),
        ({"tuned_blocks": 0, "texture_weight": 1.0}, True),
    ]
    assert ontoleaf.load(tmp_path).predictor.model.config.texture_weight == 1
    compiled = compile_source(ORCHARD, root="Condition")
    assert TrainingJob(leaf_directory, compiled, None, None, TINY).check_output_directory(tmp_path)
    with pytest.raises(ontoleaf.InputError, match="finished run"):
        TrainingJob(leaf_directory, compiled, None, None, TINY | {"texture_weight": 0.25}).check_output_directory(
            tmp_path
        )


@pytest.mark.parametrize(
    ("image_count", "settings", "source", "frozen", "tuned", "expected"),
    [
        (400, {}, "", 0.8, 0.85, [(0, False), (0, False), (4, True)]),
        (400, {}, "", 0.8, 0.81, [(0, True), (0, False), (4, False)]),
        (400, {}, "", 0.99, 1.0, [(0, True), (0, False)]),
        (3000, {}, "", 0.8, 0.9, [(0, True), (0, False)]),
        (400, {}, UNLABELLED_SOURCE, 0.8, 0.9, [(0, True), (0, False)]),
        (400, {"tuned_blocks": 0}, "", 0.8, 0.9, [(None, True), (None, False)]),
    ],
)
def test_fine_tuning_needs_the_budget_and_a_gain_in_accuracy(
    image_count, settings, source, frozen, tuned, expected, tmp_path, monkeypatch
):
    def score_candidates(config, weights, *_):
        accuracy, error = (tuned, 0.1) if config.tuned_blocks else (frozen, 0.3)
        row = {"settings": {"tuned_blocks": config.tuned_blocks}, "accuracy": accuracy, "squared_error": error}
        return [dict(row) for _ in weights]

    monkeypatch.setattr(selection, "_score_candidates", score_candidates)
    path = write_photo(tmp_path / "a.png", (0, 0, 0), 0)
    train = Split([*[Sample(path)] * image_count, Sample(path, source=source)], torch.ones(image_count + 1, 1))
    val = Split([Sample(path, split="val")] * 50, torch.ones(50, 1))
    rows = selection.compare_settings(GroundedConfig(scenes=200, **settings), settings, None, train, val, None)
    assert [(row["settings"].get("tuned_blocks"), row["selected"]) for row in rows] == expected
