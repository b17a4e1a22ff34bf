"""`Decoder`: user evidence, attributions, fallback classes, edited ontologies and unseen labels."""

import pytest
import torch

import bridge
from bridge import InputError
from bridge.decoding.decoder import Decoder
from tests.helpers import ORCHARD, decode_logits, write_file


def create_logits(bundle, count=8, seed=0):
    return 3 * torch.randn(count, bundle.num_variables, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def decoder(orchard):
    return Decoder(orchard.loss(), create_logits(orchard), temperature=1.5)


def test_crop_is_hard_evidence_and_symptom_is_soft(orchard, decoder):
    logits = torch.zeros(2, orchard.num_variables)
    logits[:, orchard.bind("Scab")] = torch.tensor([2.0, 30.0])
    hard, soft = (decode_logits(decoder, logits, decoder.parse_evidence(text)) for text in ("Pear", "Ooze"))
    assert hard.probabilities[:, orchard.bind("Scab")].tolist() == [0, 0]
    assert soft.index.tolist() == [orchard.bind("Blight"), orchard.bind("Scab")]
    with pytest.raises(InputError, match="impossible"):
        decoder.parse_evidence("Pear;Apple")


@pytest.mark.parametrize("given", ["", "Pear", "BrownSpot;not Ooze"])
def test_attributions_sum_to_log_odds_without_residual(orchard, decoder, given):
    evidence, (chosen, rival) = decoder.parse_evidence(given), (orchard.bind("Rust"), orchard.bind("Blight"))
    logits = create_logits(orchard, 1)
    rows, scores = (
        decoder.compute_attributions(logits[0], evidence, chosen, rival),
        decoder.compute_scores(logits, evidence)[0],
    )
    assert sum(row.log_odds for row in rows) == pytest.approx(float(scores[chosen] - scores[rival]), abs=1e-5)
    assert rows[-1].kind == "prior" and rows[-1].log_odds == pytest.approx(0, abs=1e-4)


def test_low_confidence_falls_back_to_superclass(orchard, decoder):
    probabilities = torch.zeros(4)
    probabilities[[orchard.bind("Scab"), orchard.bind("Rust")]] = 0.5
    assert decoder.find_fallback_class(probabilities, 0.8)[:2] == ("fungal", 1.0)
    assert decoder.find_fallback_class(torch.full((4,), 0.25), 0.8) is None


def test_irrelevant_ontology_edit_preserves_scores(orchard, decoder, tmp_path):
    edited = bridge.compile(write_file(tmp_path / "e.omn", ORCHARD.read_text() + "Class: Unused\n"), root="Condition")
    logits = create_logits(orchard)
    torch.testing.assert_close(
        Decoder(decoder.trained, logits, temperature=1.5, edited=edited).compute_scores(logits),
        decoder.compute_scores(logits),
    )


@pytest.mark.parametrize("temperature", [0.4, 1.0, 2.5])
def test_unseen_labels_stay_within_unseen_cost(orchard, temperature):
    head = orchard.loss()
    logits = 5 * torch.randn(400, orchard.num_variables, generator=torch.Generator().manual_seed(0))
    head.restrict(head.encode_labels([0, 1, 2]))
    decoder = Decoder(head, logits, temperature=temperature, unseen=True, unseen_cost=0.1)
    chosen = decoder.compute_scores(logits).argmax(1)
    assert 0 < (~head.competing[chosen]).float().mean() <= 0.1


@pytest.mark.parametrize("temperature", [0.4, 3.0])
def test_unseen_labels_without_analogy_stay_within_unseen_cost(orchard, temperature):
    head, generator = orchard.loss(), torch.Generator().manual_seed(0)
    head.competing[3:] = False
    logits = 5 * torch.randn(400, orchard.num_variables, generator=generator)
    decoder = Decoder(head, logits, temperature=temperature, unseen=True, unseen_cost=0.05, use_analogy=False)
    assert 0 < (decoder.compute_scores(logits).argmax(1) >= 3).float().mean() <= 0.05


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("given", ["", "Pear;BrownSpot;not Ooze"])
def test_batched_attributions_equal_those_of_each_image(orchard, decoder, given, legacy, monkeypatch):
    monkeypatch.setattr("bridge.decoding.attribution._MAX_PATH_LOGITS", 2 * 24 * orchard.num_variables)
    monkeypatch.setattr(decoder, "legacy_evidence", legacy)
    evidence, logits = decoder.parse_evidence(given), create_logits(orchard, 3)
    pairs = [[orchard.bind(name) for name in pair.split()] for pair in ("Rust Blight", "Rust Scab", "Blight Rust")]
    regions = [logits[:2] / 3, None, logits[:1] / 2]
    batch = decoder.compute_batch_attributions(logits, evidence, torch.tensor(pairs), regions)
    for actual, row, pair, region_logits in zip(batch, logits, pairs, regions, strict=True):
        expected = decoder.compute_attributions(row, evidence, *pair, region_logits)
        assert [term[:2] for term in actual] == [term[:2] for term in expected]
        assert [term.log_odds for term in actual] == pytest.approx([term.log_odds for term in expected], abs=1e-4)
    assert bool(batch[1]) != bool(given)
