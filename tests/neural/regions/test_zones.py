"""Region statistics against NumPy's."""

import numpy as np
import pytest

from neural.regions.zones import Zones, compute_quantiles


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_quantiles_are_those_of_numpy(count):
    values = np.random.default_rng(count).random((count, 3))
    assert np.allclose(compute_quantiles(values, 0, 0.2, 0.5, 1), np.quantile(values, (0, 0.2, 0.5, 1), 0))


def test_small_components_are_dropped_and_pixels_go_to_the_nearest_kept_region():
    mask = np.array([[0, 0, 0, 0, 0, 0], [1, 1, 0, 1, 0, 1], [0, 0, 0, 0, 0, 1]])
    zones = Zones.find_components(mask.shape, np.flatnonzero(mask), 2)
    assert zones.create_map()[1].tolist() == [1, 1, 0, 0, 0, 2] and zones.pixel_counts.tolist() == [2, 2]
    assert zones.assign_pixels(np.array([0, 4])).indices.tolist() == [0, 1]
    assert zones.reorder_regions(np.array([1, 0])).assign_pixels(np.array([0, 4])).indices.tolist() == [1, 0]
    assert zones.reorder_regions(np.array([1])).get_distances()[1, 0] > 4
