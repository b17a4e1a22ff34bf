"""`experiment`."""

import csv
import shutil

import pytest
import yaml

import ontoleaf
from ontoleaf import InputError
from tests.helpers import (
    ORCHARD,
    TINY,
    run_cli_json,
    write_file,
)


def test_experiment_summarizes_seeds_and_reuses_finished_runs(leaf_directory, tmp_path, monkeypatch):
    plan = {"data": str(leaf_directory), "ontology": "o.omn", "root": "Condition", "settings": TINY, "seeds": [0, 1]}
    plan |= {"configs": {"with": None, "without": {"knowledge": "none"}, "shuffled": {"knowledge": "shuffled"}}}
    shutil.copy(ORCHARD, tmp_path / "o.omn")
    path = write_file(tmp_path / "plan.yaml", yaml.safe_dump(plan, sort_keys=False))
    rows = run_cli_json("experiment", path, "-o", tmp_path / "out")
    assert [(row["config"], row["runs"]) for row in rows] == [("with", 2), ("without", 2), ("shuffled", 2)]
    with (tmp_path / "out" / "results.csv").open() as file:
        accuracies = [float(row["accuracy"]) for row in csv.DictReader(file)]
    assert rows[0]["accuracy"] == pytest.approx(sum(accuracies[:2]) / 2)
    assert "the baseline (with), with its 95% paired" in (tmp_path / "out" / "summary.md").read_text(encoding="utf-8")
    assert "test & shuffled & 2 & " in (tmp_path / "out" / "summary.tex").read_text(encoding="utf-8")
    monkeypatch.setattr("ontoleaf.workflows.training_job.fit", None)
    assert ontoleaf.experiment(path, tmp_path / "out") == rows


@pytest.mark.parametrize(
    ("invalid_keys", "message"),
    [
        ({"seed": [0]}, "Nearest: 'seeds'"),
        ({"configs": {"a": {}, "b": {"epoch": 1}}}, "'epochs'"),
        ({"metrics": ["f1"]}, "macro_f1"),
        ({"baseline": "defaults"}, "Nearest: 'default'"),
    ],
)
def test_invalid_plan_fails_before_training(invalid_keys, message, leaf_directory, tmp_path):
    with pytest.raises(InputError, match=message):
        ontoleaf.experiment(
            {"data": str(leaf_directory), "ontology": str(ORCHARD), "root": "Condition"} | invalid_keys,
            tmp_path / "out",
        )
    assert not (tmp_path / "out").exists()
