from unittest import mock

import pytest
import torch

import ontoleaf
from neural.models.grounded import tuning
from neural.models.grounded.model import Grounded
from neural.runtime import cache
from tests.helpers import ORCHARD, TINY

SETTINGS = TINY | {"backbone": "test_vit", "image_size": 64, "tuned_blocks": 2, "scenes": 0}


def test_only_the_last_blocks_are_tuned_and_a_resumed_run_keeps_them(leaf_directory, tmp_path, monkeypatch):
    def train_run(name):
        return ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=tmp_path / name, **SETTINGS)

    def interrupt_second_epoch(model, epoch, *_):
        if epoch == 1:
            raise InterruptedError

    monkeypatch.setenv("ONTOLEAF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tuning, "_MAX_EPOCHS", 2)
    run = train_run("whole")
    expected = run.predictor.model.state_dict()
    torch.manual_seed(0)
    initial = Grounded(run.predictor.model.config, run.bundle, pretrained=False).backbone.network.state_dict()
    changed = {name for name, value in initial.items() if not value.equal(expected[f"backbone.network.{name}"])}
    assert {name[:8] for name in changed} == {"blocks.4", "blocks.5"}
    assert run.metrics["validation"]["accuracy"] == 1

    monkeypatch.setattr(tuning, "_train_copy", None)  # the cache has its result, and later the checkpoint
    with mock.patch.object(Grounded, "on_train_epoch_start", interrupt_second_epoch), pytest.raises(InterruptedError):
        train_run("resumed")
    cache.VALUES.clear()
    train_run("resumed")
    torch.testing.assert_close(ontoleaf.load(tmp_path / "resumed").predictor.model.state_dict(), expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"backbone": "test_resnet"}, "tuned_blocks needs a plain vision"), ({"tuned_blocks": 7}, "the backbone has 6")],
)
def test_a_backbone_without_those_blocks_is_refused(settings, message, leaf_directory, tmp_path):
    with pytest.raises(ontoleaf.InputError, match=message):
        ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=tmp_path / "a", **SETTINGS | settings)
    assert not (tmp_path / "a").exists()
