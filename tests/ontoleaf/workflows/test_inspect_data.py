"""The check of a data set before training."""

import shutil

from PIL import Image

from ontoleaf.workflows.inspect_data import inspect
from tests.helpers import ORCHARD, run_cli, run_cli_json, write_file, write_photo, write_photos


def test_clean_data_has_counts_and_no_findings(leaf_directory, orchard):
    result = run_cli_json("inspect", leaf_directory, "--ontology", ORCHARD, "--root", "Condition")
    assert result["ok"] and not any(result[key] for key in ("errors", "warnings", "duplicates", "conflicts", "leaks"))
    assert [(row["label"], row["images"], row["binds_to"]) for row in result["labels"]] == [
        (name, 14, orchard.labels[orchard.bind(name)].name) for name in ("Blight", "Healthy", "Rust", "Scab")
    ]


def test_all_faults_are_reported_at_once(orchard, tmp_path):
    write_photos(tmp_path / "train", {"Rust": (200, 110, 20), "Scab": (40, 40, 40), "Rost": (9, 90, 9)}, 2)
    rust, scab = (tmp_path / "train" / name / "0.png" for name in ("Rust", "Scab"))
    leak, conflict = write_file(tmp_path / "test" / "Rust" / "0.png", ""), rust.with_name("copy.png")
    Image.open(rust).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(leak)
    shutil.copy(scab, conflict)
    write_file(scab.with_name("broken.jpg"), "text")
    result = inspect(tmp_path, tmp_path / "absent", ontology=orchard)
    assert not result["ok"] and len(result["duplicates"]) == 2
    assert (result["leaks"], result["conflicts"]) == ([[str(leak), str(rust)]], [[str(conflict), str(scab)]])
    for error, text in zip(result["errors"], ("'Rost' names no class", "broken.jpg", "does not exist"), strict=True):
        assert text in error
    assert [result["datasets"][0][key] for key in ("images", "train", "test", "unreadable")] == [9, 8, 1, 1]
    assert "fewer than 5 images" in result["warnings"][0]


def test_command_reports_masks_and_leaks_between_data_sets(tmp_path):
    write_photo(tmp_path / "a.png", (60, 140, 60), 0)
    Image.new("L", (9, 9), 1).save(tmp_path / "mask.png")
    first = write_file(tmp_path / "first.csv", "image,Befund,split,mask\na.png,x,train,mask.png")
    second = write_file(tmp_path / "second.csv", "image,label,split\na.png,x,test")
    result = run_cli("inspect", first, second, "--label-column", "Befund", status=1)
    assert "span splits: 1" in result.stdout and "1 error" in result.stdout and "9 x 9 pixels" in result.stderr


def test_assumed_crop_is_shown_for_one_hot_columns(plantvillage, tmp_path):
    for seed in range(2):
        write_photo(tmp_path / "images" / f"Train_{seed}.png", (60, 140, 60), seed)
    content = "image_id,healthy,multiple_diseases,rust,scab\nTrain_0,1,0,0,0\nTrain_1,0,0,0,1"
    result = inspect(write_file(tmp_path / "train.csv", content), ontology=plantvillage)
    assert result["ok"] and "'scab' matches only 'apple scab'" in result["warnings"][0]
    assert [(row["label"], row["binds_to"]) for row in result["labels"]] == [
        ("healthy", "healthy apple"),
        ("scab", "apple scab"),
    ]
