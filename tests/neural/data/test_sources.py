"""Directory layouts: stated splits, masks and other files."""

import numpy as np
import pytest
from PIL import Image

from bridge import InputError
from neural.data import images, sources
from tests.helpers import write_file, write_photo, write_photos


def create_photos(root, directories, count=1):
    for index, directory in enumerate(directories):
        for number in range(count):
            write_photo(root / directory / f"{number}.png", (60, 140, 60), [index, number])
    return root


def test_hidden_and_system_files_are_ignored(tmp_path):
    write_photos(tmp_path / "Train", {"a": (0, 0, 0)}, 2)
    for name in (".DS_Store", "Train/a/Thumbs.db", "Train/a/._0.png", "__MACOSX/Train/a/0.png", "README.txt"):
        write_file(tmp_path / name, "")
    assert [(sample.label, sample.split) for sample in sources.read_dataset(tmp_path)] == [("a", "train")] * 2


def test_empty_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        sources.read_dataset(tmp_path)


@pytest.mark.parametrize(
    "template", ["{}/a", "a/{}", "a/{}/batch1", "a/plant 1/{}", "images/{}/a", "{0}/{0}/a", "{}_set/a", "{}Images/a"]
)
def test_split_directory_is_recognized_at_any_level(template, tmp_path):
    create_photos(tmp_path, [template.format(name) for name in ("Training", "valid", "test")])
    samples = sources.read_dataset(tmp_path)
    assert [(sample.label, sample.split) for sample in samples] == [("a", "train"), ("a", "test"), ("a", "val")]


@pytest.mark.parametrize("directories", [["train/a", "b"], ["a", "a/test"], ["a/train", "a/test", "b/1"]])
def test_images_outside_stated_splits_are_rejected(directories, tmp_path):
    with pytest.raises(InputError, match="holds images in no split"):
        sources.read_dataset(create_photos(tmp_path, directories))


@pytest.mark.parametrize(
    ("photo_path", "other_path"),
    [
        ("a/images/0.jpg", "a/masks/0.png"),
        ("images/a/0.jpg", "SegmentationClass/a/other.png"),
        ("train/a/0.jpg", "train_masks/a/0.png"),
        ("a/0.png", "a/0_mask.jpg"),
        ("a/0.png", "a/0.mask.png"),
        ("a/0.jpg", "a/0.png"),
        ("a/0.png", "a/lesions/0.png"),
        ("a/rgb/0.png", "a/thermal/0.jpg"),
    ],
)
def test_masks_and_auxiliary_images_are_skipped_and_counted(photo_path, other_path, tmp_path, caplog):
    write_photo(tmp_path / photo_path, (60, 140, 60), 0)
    (tmp_path / other_path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.tri(48, dtype=np.uint8) * 255).convert("RGB").save(tmp_path / other_path)
    assert [(sample.image, sample.label) for sample in sources.read_dataset(tmp_path)] == [(tmp_path / photo_path, "a")]
    assert "Left out 1 file (" in caplog.text and other_path in caplog.text


def test_photos_with_equal_names_are_not_treated_as_masks(tmp_path):
    directories = ["a/batch1", "a/batch2", "a/thermal_stress", "a/no_mask"]
    assert len(sources.read_dataset(create_photos(tmp_path, directories))) == len(directories)


def test_photos_are_recognized_by_content_and_other_files_are_counted(tmp_path, caplog):
    content = write_photo(tmp_path / "a" / "0.jpg", (60, 140, 60), 0).read_bytes()
    for name in ("x.jpg?w=300", "y.jpg_large", "IMG_7", "IMG_7.THM"):
        (tmp_path / "a" / name).write_bytes(content)
    for name in ("a/notes.txt", "a/BM.txt", "README"):
        write_file(tmp_path / name, "BM notes")
    expected = ["0.jpg", "IMG_7", "x.jpg?w=300", "y.jpg_large"]
    assert [sample.image.name for sample in images.fingerprint_or_raise(sources.read_dataset(tmp_path))] == expected
    assert "Left out 4 files (2 .txt, 1 without suffix, 1 .thm)" in caplog.text
    assert [sample.image.name for sample in sources.list_inference_samples([tmp_path])] == expected


@pytest.mark.parametrize(
    ("tables", "expected_splits"),
    [
        ({"train.csv": "id,label\n0,a\n1,b", "test.csv": "id\n0", "sample_submission.csv": "id,label\n0,a"}, ["", ""]),
        (
            {f"{name}/_classes.csv": "filename, a, b\n0.png, 1, 0\n1.png, 0, 1" for name in ("train", "test")},
            ["test", "test", "train", "train"],
        ),
        (
            {"train/metadata.jsonl": '{"file_name": "0.png", "label": "a"}\n{"file_name": "1.png", "label": "b"}\n'},
            ["", ""],
        ),
        ({"metadata.csv": "file_name,label\ntest/0.png,a\ntrain/1.png,b"}, ["test", "train"]),
        ({"export.csv": "path,class\ntrain/0.png,a\ntrain/1.png,b", "weather.csv": "day,rain\n1,20"}, ["", ""]),
    ],
)
def test_directory_is_read_through_its_tables(tables, expected_splits, tmp_path):
    root = create_photos(tmp_path / "Download", ["train", "test"], 2)
    for name, text in tables.items():
        write_file(root / name, text)
    samples = sources.read_dataset(tmp_path)
    assert [sample.split for sample in samples] == expected_splits
    assert all(s.image == root / (s.split or "train") / f"{'ab'.index(s.label)}.png" for s in samples)


def test_table_without_labels_is_rejected(tmp_path):
    write_file(create_photos(tmp_path, ["images"]) / "train.csv", "image,label\n0.png,")
    with pytest.raises(InputError, match="lists no labelled image"):
        sources.read_dataset(tmp_path)


def test_several_label_tables_are_rejected(tmp_path):
    for name in ("first.csv", "second.csv"):
        write_file(create_photos(tmp_path, ["images"]) / name, "image,label\nimages/0.png,a")
    with pytest.raises(InputError, match=r"several tables of labels: .*first.csv, .*second.csv"):
        sources.read_dataset(tmp_path)


@pytest.mark.parametrize("names", [["a", "b"], ["day_1", "day_9"]])
def test_unrelated_files_do_not_affect_class_directories(names, tmp_path):
    create_photos(tmp_path, names)
    for name, text in {"notes.csv": "day,rain\n1,20", "classes.txt": "a\nb", f"{names[0]}/0.txt": "A leaf"}.items():
        write_file(tmp_path / name, text)
    assert [sample.label for sample in sources.read_dataset(tmp_path)] == names


@pytest.mark.parametrize("directory", ["test", "test/test", "test_images", "Download/test"])
def test_split_without_classes_is_skipped(directory, tmp_path, caplog):
    create_photos(tmp_path, ["Download/train/a", "Download/valid/a", directory])
    assert [sample.split for sample in sources.read_dataset(tmp_path)] == ["train", "val"]
    assert "has no class directories" in caplog.text


def test_augmented_variants_form_a_group(tmp_path):
    for name in (
        "a/1_jpg.rf." + "0" * 32,
        "a/1_jpg.rf." + "f" * 32,
        "a/2_jpg.rf." + "0" * 32,
        "b/1_jpg.rf." + "0" * 32,
    ):
        write_file(tmp_path / f"{name}.jpg", "")
    assert [sample.group for sample in sources.read_dataset(tmp_path)] == ["a/1_jpg", "a/1_jpg", "a/2_jpg", "b/1_jpg"]
