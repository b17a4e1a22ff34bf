"""The picture of a photo's lesion regions with its legend, and the picture of its lesion map."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from kg.utils.errors import format_count
from neural.data.images import get_photo_size, load_photo
from neural.data.pixels import Array
from neural.regions.results import Grounding
from neural.sample import Sample
from ontoleaf.visualization.pictures import LegendEntry, Panel

_PICTURE_SIZE = 900  # pixels on the longer side
_MAX_NUMBERED_REGIONS = 12
_BADGE_RADIUS = 17
_COLOURS = ("#00e5ff", "#ff5ce1", "#ffffff", "#ffe600")  # none is a usual colour of a leaf, and each carries black text
_BADGE_DIRECTIONS = np.array([(1, -1), (-1, -1), (1, 1), (-1, 1), (0, -1.4), (1.4, 0), (-1.4, 0), (0, 1.4)]) / 1.4
Rows = Sequence[Mapping[str, Any]]


def draw_region_panels(sample: Sample, grounding: Grounding, rows: Rows, share: float | None) -> list[Panel]:
    """Return the photo with its regions, and the lesion map.

    Args:
        rows: The rows of `lesion-regions.rq`, which name the regions of `grounding`.
        share: The fraction of the leaf that lesions cover, for the caption.
    """
    photo = ImageOps.contain(load_photo(sample, sample.decode_size), (_PICTURE_SIZE,) * 2, Image.Resampling.BICUBIC)
    row_by_number = {int(row["number"]): row for row in rows}
    rows = [row_by_number.get(index + 1, {}) for index in range(len(grounding.regions))]
    colour_by_class = dict(zip(dict.fromkeys(row.get("class") for row in rows), cycle(_COLOURS), strict=False))
    colours = [colour_by_class[row.get("class")] for row in rows]
    picture = _draw_outlines(photo, grounding.region_map, colours)
    scale = np.array(photo.size) / get_photo_size(sample)
    _draw_numbers(picture, [np.reshape(region.box, (2, 2)) * scale for region in grounding.regions], grounding, colours)
    caption = format_count(len(rows), "region") if rows else "no lesion found"
    caption += f"; lesions cover {share:.1%} of the leaf" if rows and share is not None else ""
    heat = cv2.resize((grounding.lesion_map.clip(0, 1) * 255).astype(np.uint8), photo.size)
    lesion_map = Image.fromarray(cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO)[..., ::-1])
    return [
        Panel(caption, picture, _list_legend_entries(rows, colours), is_large=True),
        Panel("lesion probability: black 0, yellow 1", Image.blend(lesion_map, photo.convert("L").convert("RGB"), 0.2)),
    ]


def _draw_outlines(photo: Image.Image, region_map: Array, colours: Sequence[str]) -> Image.Image:
    """Outline each region just outside its border, so that a small one stays visible."""
    pixels = np.array(photo)
    for colour in dict.fromkeys(colours):
        is_selected = np.isin(region_map, [index + 1 for index, other in enumerate(colours) if other == colour])
        smooth = cv2.resize(is_selected.astype(np.uint8) * 255, photo.size, interpolation=cv2.INTER_AREA)
        mask = cv2.dilate((smooth > 63).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5)))
        outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        outlines = tuple(cv2.approxPolyDP(outline, 1.5, True) for outline in outlines)
        cv2.drawContours(pixels, outlines, -1, (0, 0, 0), 3, cv2.LINE_AA)
        cv2.drawContours(pixels, outlines, -1, tuple(bytes.fromhex(colour[1:])), 2, cv2.LINE_AA)
    return Image.fromarray(pixels)


def _draw_numbers(picture: Image.Image, boxes: Sequence[Array], grounding: Grounding, colours: Sequence[str]) -> None:
    """Number the first regions. `boxes` holds each region's corner and size [2, 2], in pixels of `picture`.

    A badge is joined to its region by a line, and is placed where it overlaps the fewest badges and regions.
    """
    draw, font, radius = ImageDraw.Draw(picture), ImageFont.load_default(23), _BADGE_RADIUS
    centres, badges = np.array([corner + size / 2 for corner, size in boxes]), list[Array]()
    map_scale = np.array(picture.size) / grounding.region_map.shape[::-1]
    for index in range(min(len(boxes), _MAX_NUMBERED_REGIONS)):
        points = (np.argwhere(grounding.region_map == index + 1)[:, ::-1] + 0.5) * map_scale
        points = points if len(points) else centres[index, None]
        anchors = np.tile(points[(points @ _BADGE_DIRECTIONS.T).argmax(0)], (2, 1))
        candidates = anchors + np.vstack([_BADGE_DIRECTIONS * radius * factor for factor in (1.8, 3.6)])
        candidates = candidates.clip(radius, np.maximum(np.array(picture.size) - radius, radius))
        distances = np.linalg.norm(candidates[:, None] - np.vstack([centres, *badges]), axis=2)
        best = ((distances < 2 * radius) @ ([1] * len(centres) + [10] * len(badges))).argmin()
        badges.append(candidates[best])
        for colour, width in (("black", 4), (colours[index], 2)):
            draw.line([*anchors[best], *candidates[best]], colour, width)
    for index, position in enumerate(badges):
        draw.circle(position.tolist(), radius, colours[index], "black")
        draw.text(position.tolist(), str(index + 1), "black", font, "mm", stroke_width=0.4)


def _list_legend_entries(rows: Rows, colours: Sequence[str]) -> tuple[LegendEntry, ...]:
    """Return an entry for each distinct disease and set of symptoms, with the numbers of its regions."""
    groups: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    is_mixed = len({row.get("class") for row in rows}) > 1
    for index, (row, colour) in enumerate(zip(rows, colours, strict=True)):
        name = row.get("symptoms", "no named symptom") if index < _MAX_NUMBERED_REGIONS else ""
        disease = row.get("disease") if is_mixed else None
        groups[colour, f"{name} ({disease})" if name and disease else name or disease or ""].append(index + 1)
    entries = []
    for (colour, name), numbers in groups.items():
        is_numbered = numbers[0] <= _MAX_NUMBERED_REGIONS
        prefix = ", ".join(map(str, numbers)) if is_numbered else f"{len(numbers)} more, not numbered"
        entries.append(LegendEntry(colour, f"{prefix}: {name}" if name else prefix))
    return tuple(entries)
