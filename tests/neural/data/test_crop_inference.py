"""Data sets whose labels omit the crop."""

from pathlib import Path

import pytest

import bridge
from bridge import InputError
from bridge.theory.diseases import merge_labels_by_disease
from neural.data import labels
from neural.data.crop_inference import complete_label_map
from neural.sample import Sample
from tests.helpers import write_turtle


def list_completed_bindings(bundle, texts, mapping):
    samples = [Sample(Path(f"{index}.png"), text) for index, text in enumerate(texts)]
    rows = labels.list_bindings(bundle, samples, complete_label_map(bundle, samples, mapping))
    return {row["label"]: row["binds_to"] for row in rows}


@pytest.mark.parametrize(
    ("texts", "mapping"),
    [
        (["scab", "healthy", "rust", "multiple_diseases", ""], {"multiple_diseases": "ignore"}),
        (["Scab", "Apple___healthy", "Black_rot;not YellowHalo"], {}),
        (["1", "0"], {"0": "healthy", "1": "scab"}),
    ],
)
def test_label_name_without_crop_binds_with_a_warning(texts, mapping, plantvillage, caplog):
    assert list_completed_bindings(plantvillage, texts, mapping)[texts[0]] == "apple scab"
    assert "Assuming that all photos are of apple" in caplog.text


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["scab", "Tomato___healthy"], "'scab' .* only part of the name of 'apple scab'"),
        (["scab", "Late_blight"], "'scab' .* only part of the name of 'apple scab'"),
        (["scab", "esca"], "'esca' .* only part of the name of 'grape esca'"),
        (["Potato;scab"], "'scab' .* only part of the name of 'apple scab'"),
        (["mildew"], "'cherry powdery mildew', 'squash powdery mildew'"),
        (["septoria"], "'tomato Septoria leaf spot'"),
        (["target spot"], "'tomato target spot'"),
        (["Leaf_curl"], "names no crop"),
    ],
    ids=["other-crop", "non-host", "two-crops", "stated-crop", "two-labels", "fragment", "other-hosts", "group"],
)
def test_label_name_without_crop_is_refused_if_the_crop_is_uncertain(texts, expected, plantvillage, caplog):
    with pytest.raises(InputError, match=expected):
        list_completed_bindings(plantvillage, texts, {})
    assert "Assuming" not in caplog.text


def test_label_map_row_overrides_the_assumed_crop(plantvillage, caplog):
    assert list_completed_bindings(plantvillage, ["scab"], {"SCAB": "Grape___Black_rot"}) == {"scab": "grape black rot"}
    assert not caplog.text
    with pytest.raises(InputError, match="only part of the name"):
        plantvillage.bind("scab")


def test_assumed_crop_applies_to_every_label(plantvillage):
    samples = [Sample(Path(f"{text}.png"), text) for text in ("healthy", "rust", "scab")]
    mapping = complete_label_map(plantvillage, samples, {})
    rows = labels.list_bindings(plantvillage, samples, mapping)
    assert [row["binds_to"] for row in rows] == ["healthy apple", "cedar apple rust", "apple scab"]
    assert {s.crop for s in labels.bind_samples(merge_labels_by_disease(plantvillage), samples, mapping)} == {"apple"}


def test_ontology_of_one_crop_needs_no_warning(tmp_path, caplog):
    body = """: a owl:Ontology ; owl:imports <https://ontoleaf.example/core> .
        @prefix core: <https://ontoleaf.example/core#> .
        :Pear rdfs:subClassOf core:Crop .
        :PearDisease rdfs:subClassOf core:Disease , [ owl:onProperty core:onCrop ; owl:someValuesFrom :Pear ] .
        :PearScab rdfs:subClassOf :PearDisease . :PearBlight rdfs:subClassOf :PearDisease ."""
    bundle = bridge.compile(write_turtle(tmp_path, body))
    assert list_completed_bindings(bundle, ["scab", "blight"], {}) == {"blight": "pear blight", "scab": "pear scab"}
    assert "Assuming" not in caplog.text


def test_crop_prefix_is_removed_if_the_root_is_named_after_it(tmp_path):
    body = ":FireBlight rdfs:subClassOf :PearDisease . :Mosaic rdfs:subClassOf :PearDisease ."
    bundle = bridge.compile(write_turtle(tmp_path, body), root="PearDisease")
    expected = {"Pear___Fire_blight": "fire blight", "Pear___Pear_mosaic": "mosaic", "pear mosaic": "mosaic"}
    assert list_completed_bindings(bundle, expected, {}) == expected
    assert list_completed_bindings(bundle.with_healthy(), expected, {}) == expected
    with pytest.raises(InputError, match="'Quince___Fire_blight' names no class"):
        list_completed_bindings(bundle, ["Quince___Fire_blight"], {})
