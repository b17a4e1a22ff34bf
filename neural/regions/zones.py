"""Vectorised statistics of the numbered regions of an image."""

from functools import cached_property

import cv2
import numpy as np

from neural.data.pixels import Array


class Zones:
    """The pixels of `count` regions of an image with the `shape` (h, w), and averages over each region.

    Attributes:
        positions: [pixels] ascending indices into the flattened image. Values are listed in this order.
        indices: [pixels] the region of each, from 0.
        window: The rows and columns within which distances are computed. It must contain all `positions`.
    """

    window = slice(None), slice(None)

    def __init__(self, shape: tuple[int, ...], positions: Array, indices: Array, count: int) -> None:
        self.shape, self.positions, self.indices, self.count = shape, positions, indices, count

    @classmethod
    def find_components(cls, shape: tuple[int, ...], positions: Array, min_pixels: int = 1) -> "Zones":
        """Return the connected components of the pixels at `positions` that have at least `min_pixels`."""
        if not len(positions):
            return cls(shape, positions, positions, 0)
        offset = positions[0] // shape[1] * shape[1]  # only the rows from the first to the last pixel are labelled
        is_inside = np.zeros(((positions[-1] - offset) // shape[1] + 1, shape[1]), np.uint8)
        is_inside.ravel()[positions - offset] = 1
        components = cv2.connectedComponents(is_inside)[1].take(positions - offset).astype(np.intp)
        is_large = np.bincount(components) >= min_pixels
        zones = cls(shape, positions, is_large.cumsum()[components] - 1, int(is_large.sum()))
        return zones if is_large[1:].all() else zones.select_pixels(is_large[components])

    @cached_property
    def pixel_counts(self) -> Array:
        """[regions] the number of pixels of each."""
        return np.bincount(self.indices, minlength=self.count)

    @cached_property
    def _distance_transform(self) -> tuple[Array, Array]:
        is_outside = np.ones(self.shape, np.uint8)
        is_outside.ravel()[self.positions] = 0
        distances, labels = np.full(self.shape, np.inf, np.float32), np.zeros(self.shape, np.int32)
        distances[self.window], labels[self.window] = cv2.distanceTransformWithLabels(
            is_outside[self.window], cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        return distances, labels

    def find_window(self, margin: int) -> tuple[slice, slice]:
        """Return the rows and columns of the bounding box of all regions, extended by `margin` within the image."""
        rows, columns = self.compute_coordinates()
        top, left = max(0, rows[0] - margin), max(0, columns.min() - margin)
        return slice(top, rows[-1] + margin + 1), slice(left, columns.max() + margin + 1)

    def get_distances(self) -> Array:
        """Return [h, w] the distance from each pixel to the nearest region. It is infinite outside `window`."""
        return self._distance_transform[0]

    def assign_pixels(self, positions: Array) -> "Zones":
        """Return the pixels at `positions` in `window`, each as a part of its nearest region."""
        return Zones(self.shape, positions, self.indices[self._distance_transform[1].take(positions) - 1], self.count)

    def reorder_regions(self, order: Array) -> "Zones":
        """Return only the regions with the indices `order`, numbered in that order."""
        numbers = np.full(self.count, -1)
        numbers[order] = np.arange(len(order))
        zones = Zones(self.shape, self.positions, numbers[self.indices], len(order))
        if len(order) < self.count:
            zones = zones.select_pixels(zones.indices >= 0)
        elif "_distance_transform" in vars(self):  # it depends only on the positions
            zones._distance_transform = self._distance_transform
        zones.window = self.window
        return zones

    def select_pixels(self, is_selected: Array) -> "Zones":
        """Return the parts of the regions where `is_selected` [pixels] holds."""
        kept = np.flatnonzero(is_selected)
        return Zones(self.shape, self.positions[kept], self.indices[kept], self.count)

    def create_map(self) -> Array:
        """Return [h, w] one more than the region index of each pixel, or 0."""
        region_map = np.zeros(self.shape, np.int32)
        region_map.ravel()[self.positions] = self.indices + 1
        return region_map

    def gather_pixels(self, image: Array) -> Array:
        """Return the values [pixels, ...] of `image` [h, w, ...]."""
        return image.reshape(-1, *image.shape[2:]).take(self.positions, 0)

    def compute_coordinates(self) -> tuple[Array, Array]:
        """Return the row and the column [pixels] of each pixel."""
        rows = self.positions // self.shape[1]
        return rows, self.positions - rows * self.shape[1]

    def compute_means(self, values: Array) -> Array:
        """Return the mean of `values` [pixels] in each region, or NaN for one without pixels."""
        return np.bincount(self.indices, values, self.count) / self._divisors

    @cached_property
    def _divisors(self) -> Array:
        return np.where(self.pixel_counts > 0, self.pixel_counts, np.nan)

    def average_colours(self, pixels: Array) -> Array:
        """Return the mean colour [regions, 3] in the photo `pixels`."""
        return np.array([self.compute_means(channel) for channel in self.gather_pixels(pixels).T]).T

    def find_maxima(self, values: Array) -> Array:
        """Return the maximum of `values` [pixels] in each region."""
        maxima = np.full(self.count, -np.inf, np.float32)
        np.maximum.at(maxima, self.indices, values.astype(np.float32))
        return maxima

    def compute_elongation(self) -> Array:
        """Return the ratio of the axes of each region's ellipse of inertia."""
        y, x = (values - self.compute_means(values)[self.indices] for values in self.compute_coordinates())
        yy, xx, xy = self.compute_means(y * y) + 1 / 12, self.compute_means(x * x) + 1 / 12, self.compute_means(x * y)
        spread = np.hypot(xx - yy, 2 * xy)
        return np.sqrt((xx + yy + spread) / (xx + yy - spread))


def compute_quantiles(values: Array, *fractions: float) -> list[Array]:
    """As `np.quantile` along the first axis of the non-empty `values`, in a fraction of its time."""
    ordered, last = np.sort(values, 0), len(values) - 1
    quantiles = []
    for fraction in fractions:
        index, weight = divmod(fraction * last, 1)
        low, high = ordered[int(index)], ordered[min(int(index) + 1, last)]
        quantiles.append(low + (high - low) * weight)
    return quantiles
