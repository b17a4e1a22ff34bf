"""Several data sets, unlabelled photos and corrections in one run."""

import shutil
from collections import Counter

import pytest
from PIL import Image

import ontoleaf
from bridge.bundle import compile_source
from neural.sample import UNLABELLED_SOURCE
from ontoleaf.corrections import add_correction
from ontoleaf.workflows.retraining import compare_runs, retrain
from ontoleaf.workflows.training_data import TrainingData
from ontoleaf.workflows.training_job import TrainingJob
from tests.helpers import COLOURS, ORCHARD, TINY, run_cli, run_cli_json, write_csv, write_photo, write_photos

ARGUMENTS = ("--ontology", ORCHARD, "--root", "Condition", *(f"{key}={value}" for key, value in TINY.items()))


def create_job(data, label_maps=None, settings=TINY, **inputs):
    compiled = compile_source(ORCHARD, root="Condition")
    return TrainingJob(TrainingData.read(data, label_maps, **inputs), compiled, None, None, settings)


def write_numbered_dataset(directory, names, seed):
    """Write the classes `names` as the directories 0, 1, ..., and return the data set and its label map."""
    write_photos(directory, {str(index): COLOURS[name] for index, name in enumerate(names)}, 8, seed)
    return directory, write_csv(directory.with_suffix(".csv"), enumerate(names), ("label", "class"))


def test_one_label_has_its_own_meaning_in_each_data_set(tmp_path):
    lab, lab_map = write_numbered_dataset(tmp_path / "lab", ["Scab", "Rust"], 1)
    field, field_map = write_numbered_dataset(tmp_path / "field", ["Healthy", "Rust", "Blight"], 2)
    maps = ("--labels", lab_map, "--labels", field_map)
    result = run_cli_json("train", lab, field, *ARGUMENTS, *maps, "-o", tmp_path / "run")
    assert {name: scores["n"] for name, scores in result["sources"].items()} == {"lab": 2, "field": 3}
    run = ontoleaf.load(tmp_path / "run")
    for data, expected in ((lab, ["apple scab", "rust"]), (field, ["blight", "healthy", "rust"])):
        metrics = run.evaluate(data, split="train")
        assert (sorted(metrics["confusion"]["labels"]), metrics["accuracy"]) == (expected, 1)


def test_stated_splits_stay_and_similar_images_of_another_data_set_follow_them(tmp_path):
    for seed, split in enumerate(("train", "test")):
        write_photos(tmp_path / "lab" / split, count=4, seed=seed)
    write_photos(tmp_path / "field", count=7, seed=5)
    for path in (tmp_path / "lab" / "test").glob("*/*.png"):
        Image.open(path).resize((96, 96)).save(tmp_path / "field" / path.parent.name / f"copy{path.name}")
    samples = create_job([tmp_path / "lab", tmp_path / "field"]).samples
    assert Counter(sample.split for sample in samples if sample.image.name.startswith("copy")) == {"test": 16}
    assert Counter(sample.split for sample in samples if sample.source == "lab") == {"train": 12, "val": 4, "test": 16}
    assert {sample.split for sample in samples if sample.source == "field"} == {"train", "val", "test"}


def test_only_a_crop_directory_labels_an_unlabelled_photo(leaf_directory, tmp_path):
    for seed, name in enumerate(("june/pear/a.png", "Rust/b.png", "c.png")):
        write_photo(tmp_path / name, COLOURS["Rust"], seed)
    shutil.copy(leaf_directory / "Rust" / "0.png", tmp_path / "labelled.png")
    samples = [s for s in create_job([leaf_directory], unlabelled=tmp_path).samples if s.source == UNLABELLED_SOURCE]
    assert {s.image.name: (s.label, s.split, len(s.diagnoses)) for s in samples} == {
        "a.png": ("pear", "train", 2),
        "b.png": ("", "train", 4),
        "c.png": ("", "train", 4),
    }


def test_unlabelled_photos_of_an_untrained_crop_add_no_label(tmp_path):
    data = write_photos(tmp_path / "data", {name: COLOURS[name] for name in ("Scab", "Healthy")})
    write_photos(tmp_path / "new", {"Pear": COLOURS["Rust"], "Apple": COLOURS["Scab"]}, 3, seed=1)
    run = ontoleaf.train(
        data, ontology=ORCHARD, root="Condition", out=tmp_path / "run", unlabelled=tmp_path / "new", **TINY
    )
    assert sorted(run.record["unseen_labels"]) == ["blight", "rust"] and run.metrics["validation"]["accuracy"] == 1
    assert Counter(row["source"] for row in run.directory.read_split_rows())[UNLABELLED_SOURCE] == 3


def test_invalid_combinations_name_their_cause(leaf_directory, tmp_path):
    for message, data, inputs in (
        ("given twice", [leaf_directory] * 2, {}),
        ("1 data sets and 2 label maps", [leaf_directory], {"label_maps": [None, None]}),
        ("not a directory that holds images", [leaf_directory], {"unlabelled": tmp_path}),
        ("Only the model grounded", [leaf_directory], {"unlabelled": leaf_directory, "settings": {"model": "probe"}}),
    ):
        with pytest.raises(ontoleaf.InputError, match=message):
            create_job(data, **inputs)


def test_a_correction_replaces_the_label_of_its_photo(run, leaf_directory):
    with pytest.raises(ontoleaf.InputError, match="has no corrections"):
        create_job([leaf_directory], corrections=run)
    digest = add_correction(run, leaf_directory / "Rust" / "3.png", "Blight")["digest"]
    samples = create_job([leaf_directory], corrections=run).samples
    assert [(s.label, s.split) for s in samples if s.digest == digest] == [("Blight", "train")] and len(samples) == 56


def test_retraining_learns_corrections_and_keeps_the_old_run(run, tmp_path):
    photos = [write_photo(tmp_path / f"{index}.png", (20, 20, 240), index) for index in range(6)]
    label = "Scab" if run.predict(photos[0])[0]["label"] != "apple scab" else "Rust"
    for photo in photos:
        add_correction(run, photo, label)
    weights = run.directory.weights_path.read_bytes()
    new = retrain(run, tmp_path / "new")
    comparison = compare_runs(run, new)
    assert comparison["corrections"] | {"error": 0} == {"n": 6, "before": 0, "after": 1, "error": 0}
    assert comparison["validation"]["n"] == run.metrics["validation"]["n"]
    assert run.directory.read_splits().items() <= new.directory.read_splits().items()
    assert run.directory.weights_path.read_bytes() == weights


def test_overwrite_replaces_a_run_only_after_training_and_keeps_other_files(run, leaf_directory, tmp_path):
    (run.folder / "notes.txt").write_text("mine")
    run.predict(leaf_directory / "Rust" / "0.png")
    run_cli("train", tmp_path / "missing", *ARGUMENTS, "-o", run.folder, "--overwrite", status=1)
    assert ontoleaf.load(run.folder).record == run.record
    run_cli("train", leaf_directory, *ARGUMENTS, "model=probe", "seed=3", "-o", run.folder, "--overwrite")
    new = ontoleaf.load(run.folder).directory
    assert new.read_settings()["seed"] == 3 and not new.list_prediction_paths()
    assert (run.folder / "notes.txt").read_text() == "mine" and [path.name for path in tmp_path.iterdir()] == ["moved"]
