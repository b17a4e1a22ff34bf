import pytest
import torch

from neural.regions.fitting import calibrate_thresholds
from neural.regions.head import RegionHead


@pytest.mark.parametrize(("diseased_score", "expected"), [(4.0, 1.0), (-3.0, -2.0)])
def test_threshold_lies_midway_in_a_gap_between_healthy_and_diseased_scores(diseased_score, expected):
    head, health = RegionHead(4, 32), torch.tensor([-1] * 10 + [1] * 10)
    calibrate_thresholds(head, torch.tensor([-2.0] * 10 + [diseased_score] * 10), health)
    assert head.thresholds.tolist() == pytest.approx([expected] * 2)
