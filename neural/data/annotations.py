"""What annotated boxes and polygons mean: the label of their image, and a mask of leaf and lesions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from neural.data import shapes
from neural.data.layout import split_words
from neural.data.shapes import LEAF, LESION, Shape
from neural.runtime.progress import log
from neural.sample import Sample

_FILLER_WORDS = {"area", "region", "whole", "tissue", "mask"}
_BACKGROUND_WORDS = {"background", "bg", "ignore", "void", "unlabeled", "unlabelled", "soil"}
_LEAF_WORDS = {"leaf", "leave", "plant", "foliage"}
_LESION_WORDS = {"lesion", "symptom", "spot", "damage"}
_MIN_LEAF_SHARE = 0.2  # of the photo: shapes whose median extent is larger outline leaves


@dataclass(frozen=True)
class Annotation:
    """The annotation of one image.

    Attributes:
        origin: Its file, for error messages.
        shapes: Its boxes and polygons.
        names: The classes that it gives to the whole image.
        size: The image's width and height, if the file states them.
    """

    origin: str
    shapes: tuple[Shape, ...] = ()
    names: tuple[str, ...] = ()
    size: tuple[float, float] | None = None

    def merge_shapes(self, other: "Annotation") -> "Annotation":
        """Return an annotation with the shapes and names of both."""
        return Annotation(self.origin, self.shapes + other.shapes, self.names + other.names, self.size or other.size)


def find_generic_class(category: str) -> int | None:
    """Return the mask class of a `category` that names no diagnosis: 0, `LEAF` or `LESION`. Otherwise None."""
    words = set(split_words(category)) - _FILLER_WORDS
    vocabularies = enumerate((_BACKGROUND_WORDS, _LEAF_WORDS, _LESION_WORDS))
    return next((index for index, vocabulary in vocabularies if words and words <= vocabulary), None)


def find_mask_class(category: str, default: int = LESION) -> int:
    """Return the mask class of `category`, which is `default` if it names a disease."""
    generic_class = find_generic_class(category)
    return generic_class if generic_class is not None else LEAF if _is_healthy(category) else default


def _is_healthy(category: str) -> bool:
    words = split_words(category)
    return "healthy" in words and {"not", "non"}.isdisjoint(words)


def apply_annotations(samples: Sequence[Sample], annotations: Mapping[Path, Annotation], mode: str) -> list[Sample]:
    """Return `samples` with a mask from the annotation of their image, and with its label if they have none.

    `mode` says what a shape that is named after a disease outlines: `lesion`, `leaf`, or `auto` to infer it.
    """
    all_shapes = [shape for annotation in annotations.values() for shape in annotation.shapes]
    disease_shapes = [shape for shape in all_shapes if find_mask_class(shape.category, -1) < 0]
    if mode == "auto" and disease_shapes:
        mode = _infer_mode(all_shapes, disease_shapes)
        other = "lesion" if mode == "leaf" else "leaf"
        log.info(f"Each shape that names a disease is read as one {mode}. If that is wrong, set shapes={other}.")

    def apply_annotation(sample: Sample, annotation: Annotation) -> Sample:
        classes = [find_mask_class(shape.category, LEAF if mode == "leaf" else LESION) for shape in annotation.shapes]
        mask = shapes.store_shapes(annotation.shapes, classes, annotation.size, marks_lesions=mode != "leaf")
        names = annotation.names or [s.category for s in annotation.shapes if find_generic_class(s.category) is None]
        label = ";".join(sorted({name for name in names if not _is_healthy(name)} or set(names)))
        if sample.label or not label:
            return replace(sample, mask=sample.mask or mask)
        return replace(sample, label=label, mask=sample.mask or mask, origin=annotation.origin)

    return [apply_annotation(s, annotations[s.image]) if s.image in annotations else s for s in samples]


def _infer_mode(all_shapes: Sequence[Shape], disease_shapes: Sequence[Shape]) -> str:
    if any(find_generic_class(category) == LEAF for category in {shape.category for shape in all_shapes}):
        return "lesion"
    categories = {shape.category for shape in disease_shapes}
    leaf_name_count = sum(split_words(category)[-1:] == ("leaf",) for category in categories)
    is_large = median(shape.compute_extent() for shape in disease_shapes) > _MIN_LEAF_SHARE
    return "leaf" if is_large or 2 * leaf_name_count >= len(categories) else "lesion"
