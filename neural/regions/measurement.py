"""Measures a leaf and its regions. The core ontology defines each quantity."""

import math

import cv2
import numpy as np
from PIL import Image

from neural.data.masks import LESION
from neural.data.pixels import Array
from neural.regions.segmentation import LUMA_WEIGHTS, Segmentation
from neural.regions.zones import compute_quantiles

_MARGIN_WIDTH, _RING_WIDTH = 0.08, 0.03  # as fractions of the square root of the leaf's area
_FOLIAGE_HUES, _MIN_FOLIAGE_SATURATION, _MIN_FOLIAGE_SHARE = (50, 170), 0.1, 0.15
_MAX_BORDER_SHARE = 0.3  # of the photo's border, that a whole leaf may touch
_RIM_WIDTH = 1.5  # pixels by which the rim extends past the core
_BLUR_KERNEL = cv2.getGaussianKernel(13, 1.5, cv2.CV_32F)  # of the leaf's colours


def measure_photo(segmentation: Segmentation) -> tuple[dict[str, float], dict[str, Array]]:
    """Return the quantities of the leaf, and those of the regions as arrays [regions]. The photo must show a leaf."""
    mask, cores = segmentation.mask, segmentation.cores
    leaf_area = np.count_nonzero(mask)
    diameter = math.sqrt(leaf_area)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3) / diameter
    leaf_values = _measure_leaf(segmentation.pixels, mask, depth)
    if not cores.count:
        return leaf_values, {}
    region_values = {
        "areaShare": cores.pixel_counts / leaf_area,
        "elongation": cores.compute_elongation(),
        "marginContact": cores.compute_means(cores.gather_pixels(depth) <= _MARGIN_WIDTH),
    }
    return leaf_values, region_values | _measure_colours(segmentation, _RING_WIDTH * diameter)


def has_foliage(photo: Image.Image, leaf_map: Array) -> bool:
    """Return whether some of the leaf in the square `leaf_map` of `photo` has the colour of living tissue."""
    colours = np.asarray(photo.resize(leaf_map.shape, Image.Resampling.BOX))[leaf_map > 0.5]
    hues, saturations = _convert_to_hsv(colours.astype(np.float32)) if len(colours) else np.zeros((2, 1))
    is_foliage = (hues >= _FOLIAGE_HUES[0]) & (hues <= _FOLIAGE_HUES[1]) & (saturations >= _MIN_FOLIAGE_SATURATION)
    return bool(is_foliage.mean() >= _MIN_FOLIAGE_SHARE)


def _convert_to_hsv(colours: Array) -> tuple[Array, Array]:
    """Return the hue, from -180 to 180 degrees with red at 0, and the saturation of float32 RGB `colours` [N, 3]."""
    hue, saturation, _ = cv2.cvtColor(colours[None], cv2.COLOR_RGB2HSV)[0].T
    hue = hue + 180
    return hue - (hue >= 360) * np.float32(360) - 180, saturation


def _measure_leaf(pixels: Array, mask: Array, depth: Array) -> dict[str, float]:
    rows, columns = np.divmod(np.flatnonzero(mask[::2, ::2] > 0), (mask.shape[1] + 1) // 2)
    if not len(rows):
        return {}
    positions = 2 * (rows * mask.shape[1] + columns)
    colours = cv2.sepFilter2D(pixels, cv2.CV_32F, _BLUR_KERNEL, _BLUR_KERNEL).reshape(-1, 3).take(positions, 0)
    (hues, saturations), depths = _convert_to_hsv(colours), depth.take(positions)
    margin, interior = hues[(depths > _MARGIN_WIDTH / 4) & (depths <= _MARGIN_WIDTH)], hues[depths > 2 * _MARGIN_WIDTH]
    # Foliage that fills the frame has no outline, and may be many leaves.
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    is_whole = np.count_nonzero(border) / len(border) <= _MAX_BORDER_SHARE
    low, median, high = map(float, compute_quantiles(hues, 0.25, 0.5, 0.75))
    has_margin = is_whole and len(margin) and len(interior)
    return {
        "lesionShare": float(np.count_nonzero(mask == LESION) / np.count_nonzero(mask)),
        "leafHue": median if is_whole else np.nan,
        "leafSaturation": _compute_median(saturations),
        "hueSpread": high - low,
        "marginHueShift": _compute_median(interior) - _compute_median(margin) if has_margin else np.nan,
    }


def _compute_median(values: Array) -> float:
    return float(compute_quantiles(values, 0.5)[0])


def _measure_colours(segmentation: Segmentation, ring_width: float) -> dict[str, Array]:
    pixels, cores = segmentation.pixels, segmentation.cores
    distances = cores.get_distances()
    inside = distances <= _RIM_WIDTH
    spots = cores.assign_pixels(np.flatnonzero(inside))
    depth_map = np.empty_like(distances)
    depth_map[cores.window] = cv2.distanceTransform(inside[cores.window].view(np.uint8), cv2.DIST_L2, 3)
    depths = spots.gather_pixels(depth_map)
    is_central = depths >= 0.65 * spots.find_maxima(depths)[spots.indices]
    outer, lumas = spots.select_pixels(~is_central), (spots.gather_pixels(pixels) @ LUMA_WEIGHTS)[~is_central]
    rims = outer.select_pixels(lumas <= outer.compute_means(lumas)[outer.indices])
    is_ring = ~inside & (distances <= _RIM_WIDTH + ring_width) & (segmentation.mask > 0)
    parts = cores, spots.select_pixels(is_central), rims, cores.assign_pixels(np.flatnonzero(is_ring))
    colours = np.concatenate([zones.average_colours(pixels) for zones in parts])  # NaN for a part without pixels
    core_luma, centre_luma, rim_luma, ring_luma = (colours @ LUMA_WEIGHTS + 1).reshape(4, -1)
    hsv = _convert_to_hsv(np.fmax(colours, 0).astype(np.float32, order="C"))
    hues, saturations = np.where(np.isnan(colours[:, 0]), np.nan, hsv).reshape(2, 4, -1)
    return {
        "hue": hues[0],
        "saturation": saturations[0],
        "relativeBrightness": core_luma / segmentation.brightness,
        "centreContrast": centre_luma / rim_luma,
        "rimHue": hues[2],
        "ringHue": hues[3],
        "ringSaturation": saturations[3],
        "ringBrightness": ring_luma / segmentation.brightness,
    }
