"""Divides a lesion map into regions, one for each separate mark on the leaf."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from neural.data.masks import LEAF, LESION
from neural.data.pixels import Array
from neural.regions.zones import Zones, compute_quantiles

MAX_REGIONS = 50
LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_WORKING_PIXELS = 256**2  # the area of the photo that is measured
_MIN_LESION_PIXELS, _MIN_CORE_PIXELS = 8, 4
_MIN_CORE_SHARE = 0.03  # of the largest core in the same lesion; a smaller one is part of its neighbour's region
_MIN_REDNESS = 4.0  # CIELAB a* over healthy tissue, below which a lesion has no distinct core
_MIN_BLUE_GAIN = 0.7
_BLUR_SIGMA, _BLUR_RADIUS = 0.8, 4  # of the redness, in pixels; the radius covers the kernel
_WINDOW_MARGIN = 12  # pixels around the lesions; it covers the widest ring that is measured


@dataclass(frozen=True)
class Segmentation:
    """A photo at working size, with its maps [h, w].

    Attributes:
        pixels: uint8 [h, w, 3], without a blue cast.
        brightness: The luma of the leaf's healthy tissue.
        lesion_map: The lesion probability.
        mask: Background, leaf and lesion. All background if the photo shows no leaf.
        regions: The pixels of each region. Lesions past `MAX_REGIONS` are only in `mask`.
        cores: The core of each region: its part that has lost the most green.
        boxes: [regions, 4] x, y, width and height.
        peaks: [regions, 2] x and y of the highest probability in the core. Regions are in descending order of that.
    """

    pixels: Array
    brightness: float
    lesion_map: Array
    mask: Array
    regions: Zones
    cores: Zones
    boxes: Array
    peaks: Array

    @property
    def region_map(self) -> Array:
        """[h, w] one more than each pixel's region index, or 0."""
        return self.regions.create_map()


def segment_photo(photo: Image.Image, leaf_map: Array, lesion_map: Array, *, has_lesions: bool) -> Segmentation:
    """Threshold the square maps of `photo` at 0.5. Unless it `has_lesions`, the lesion map is kept below that."""
    scale = (_WORKING_PIXELS / (photo.width * photo.height)) ** 0.5
    size = max(2, round(scale * photo.width)), max(2, round(scale * photo.height))
    pixels = np.asarray(photo if photo.size == size else photo.resize(size, Image.Resampling.BICUBIC))
    leaf = cv2.resize(leaf_map, size) > 0.5
    leaf_positions = np.flatnonzero(leaf)[::7]
    lesion_map = cv2.resize(lesion_map, size) * (bool(len(leaf_positions)) * (1 if has_lesions else 0.49))
    lesions = Zones.find_components(leaf.shape, np.flatnonzero(lesion_map > 0.5), _MIN_LESION_PIXELS)
    mask, tissue_colour = leaf * np.uint8(LEAF), np.ones(3)
    mask.ravel()[lesions.positions] = LESION
    if len(leaf_positions):
        probabilities = lesion_map.take(leaf_positions)
        tissue_positions = leaf_positions[probabilities <= max(0.2, float(compute_quantiles(probabilities, 0.2)[0]))]
        tissue = pixels.reshape(-1, 3).take(tissue_positions, 0).astype(np.float32)
        tissue_colour = compute_quantiles(tissue, 0.5)[0].astype(float) + 1
        # Green tissue reflects no more blue than red, so an excess comes from the light.
        gains = np.array([1, 1, min(max(tissue_colour[0] / tissue_colour[2], _MIN_BLUE_GAIN), 1)])
        if gains[2] < 1:
            pixels, tissue_colour = cv2.transform(pixels, np.diag(gains)), gains * tissue_colour
    brightness = float(tissue_colour @ LUMA_WEIGHTS)
    if not lesions.count:
        boxes, peaks = np.zeros((0, 4), int), np.zeros((0, 2), int)
        return Segmentation(pixels, brightness, lesion_map, mask, lesions, lesions, boxes, peaks)
    cores = _find_cores(pixels, tissue_colour, lesions)
    cores.window = lesions.find_window(_WINDOW_MARGIN)
    return Segmentation(pixels, brightness, lesion_map, mask, *_rank_regions(lesion_map, lesions, cores))


def _find_cores(pixels: Array, tissue_colour: Array, lesions: Zones) -> Zones:
    """Return the marks in `lesions`: the areas over half the maximum of the lesion's redness."""
    reference = cv2.cvtColor(tissue_colour.clip(0, 255).astype(np.uint8)[None, None], cv2.COLOR_RGB2LAB)[0, 0, 1]
    window, redness = lesions.find_window(_BLUR_RADIUS), np.empty(lesions.shape, np.float32)
    crop = cv2.cvtColor(pixels[window], cv2.COLOR_RGB2LAB)[..., 1].astype(np.float32)
    redness[window] = cv2.GaussianBlur(crop, (0, 0), _BLUR_SIGMA)
    excess = lesions.gather_pixels(redness) - reference
    mean = lesions.compute_means(excess)
    peak = mean + 1.5 * np.sqrt(lesions.compute_means((excess - mean[lesions.indices]) ** 2))  # robust to single pixels
    is_core = excess >= np.where(peak < _MIN_REDNESS, -np.inf, peak / 2)[lesions.indices]
    marks = Zones.find_components(lesions.shape, lesions.select_pixels(is_core).positions, _MIN_CORE_PIXELS)
    sizes = np.append(0, marks.pixel_counts)[lesions.gather_pixels(marks.create_map())]
    is_core = sizes >= _MIN_CORE_SHARE * lesions.find_maxima(sizes)[lesions.indices]  # all of a lesion without marks
    return Zones.find_components(lesions.shape, lesions.select_pixels(is_core).positions)


def _rank_regions(lesion_map: Array, lesions: Zones, cores: Zones) -> tuple[Zones, Zones, Array, Array]:
    """Return the regions, their cores, their boxes and their peaks. A lesion's pixels go to the nearest core."""
    probabilities = cores.gather_pixels(lesion_map)
    maxima = cores.find_maxima(probabilities)
    summits = cores.select_pixels(probabilities == maxima[cores.indices])
    peaks = summits.positions[np.unique(summits.indices, return_index=True)[1]]
    order = np.lexsort((peaks, -maxima))[:MAX_REGIONS]
    regions = cores.assign_pixels(lesions.positions).reorder_regions(order)
    rows, columns = regions.compute_coordinates()
    left, top, right, bottom = (regions.find_maxima(values) for values in (-columns, -rows, columns + 1, rows + 1))
    boxes = np.array([-left, -top, right + left, bottom + top], int).T
    return regions, cores.reorder_regions(order), boxes, np.array(np.divmod(peaks[order], cores.shape[1])[::-1]).T
