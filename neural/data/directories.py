"""Lists the samples of a directory, whose labels are in subdirectories, in tables or in annotation files."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PureWindowsPath

from bridge import InputError
from bridge.utils import format_count, list_visible_files, read_text
from neural.data import annotation_formats, layout
from neural.data.annotations import Annotation, apply_annotations
from neural.data.formats import IMAGE_SUFFIXES, has_image_header
from neural.data.options import ReadOptions
from neural.data.sample_tables import TABLE_SUFFIXES, list_table_samples, load_table
from neural.data.tables import MissingColumnError
from neural.runtime.progress import log
from neural.sample import Sample

_TABLE_STEMS = ("labels", "metadata", "_classes", "_annotations")  # of which each directory may have its own
_NOT_IMAGES = "not images in a supported format"


def list_files(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the visible files at any depth, sorted. A link to one of `ancestors` is not followed."""
    ancestors = (*ancestors, directory.resolve())
    for path in list_visible_files(directory):
        if not path.is_dir():
            yield path
        elif path.resolve() not in ancestors:
            yield from list_files(path, ancestors)


def partition_images(paths: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Return the images among `paths`, detected by suffix or content, and the other files."""
    is_image = {path: path.suffix.lower() in IMAGE_SUFFIXES or has_image_header(path) for path in paths}
    return [path for path in is_image if is_image[path]], [path for path in is_image if not is_image[path]]


def log_skipped_files(paths: Sequence[Path], reason: str = _NOT_IMAGES) -> None:
    """Warn that `paths` are left out for `reason`, if there are any."""
    if paths:
        counts = Counter(path.suffix.lower() or "without suffix" for path in paths).most_common(5)
        summary = ", ".join(f"{count} {suffix}" for suffix, count in counts)
        log.warning(f"Left out {format_count(len(paths), 'file')} ({summary}), such as {paths[0]}: {reason}.")


def list_directory_samples(root: Path, options: ReadOptions) -> list[Sample]:
    """Return the samples below `root`. Class directories take precedence over other labels. Raises InputError."""
    images, other_files = partition_images(list_files(root))
    non_photos = layout.find_non_photos(root, images)
    directories = {path: path.relative_to(root).parts[:-1] for path in images if path not in non_photos}
    has_classes = layout.has_class_directories(set(directories.values()))
    annotations, coco_splits, annotation_files = _read_annotations(root, list(directories), other_files, options)
    other_files = [path for path in other_files if path not in annotation_files]
    try:
        samples = [] if has_classes or annotations else _read_tables(root, other_files, options)
    except InputError as error:
        if all(
            layout.is_structural(name) or layout.parse_split(name) for parts in directories.values() for name in parts
        ):
            raise
        samples = []
        log.warning(f"The labels are read from the directory names, because no table is usable: {error}")
    if samples:
        listed = {path for sample in samples for path in (sample.image, sample.aux, sample.mask)}
        log_skipped_files([path for path in directories if path not in listed], "no table gives them a label")
        return samples
    log_skipped_files([] if annotations else other_files)
    log_skipped_files(sorted(non_photos), "masks or auxiliary images, which need a CSV file's mask and aux columns")
    if has_classes or not annotations:
        return apply_annotations(_list_class_samples(root, directories), annotations, options.shapes)
    listed_splits = _read_split_lists(other_files)
    for path in {**directories, **annotations}:
        split = layout.find_split(directories.get(path, ()), path) or coco_splits.get(path)
        samples.append(Sample(path, split=split or listed_splits.get(path.stem, ""), origin=str(path)))
    return label_annotated_samples(samples, annotations, options)


def label_annotated_samples(
    samples: Sequence[Sample], annotations: dict[Path, Annotation], options: ReadOptions
) -> list[Sample]:
    """Return `samples` with labels and masks from `annotations`, and without unlabelled ones outside of training."""
    samples = apply_annotations(samples, annotations, options.shapes)
    if not any(sample.label for sample in samples):
        raise InputError(
            f"{next(iter(annotations.values())).origin}: no annotation names a class, only leaves or lesions. Sort the "
            "images into class directories, or list them in a CSV file with the annotation file in the column mask."
        )
    unlabeled = [sample for sample in samples if not sample.label]
    log_skipped_files([s.image for s in unlabeled if s.split in ("val", "test")], "no annotation gives them a label")
    if training := [sample.image for sample in unlabeled if sample.split in ("", "train")]:
        log.warning(f"{len(training)} images, such as {training[0]}, have no annotated class and count as unlabelled.")
    return [sample for sample in samples if sample.label or sample.split in ("", "train")]


def _list_class_samples(root: Path, directories: dict[Path, tuple[str, ...]]) -> list[Sample]:
    parse_directories = cache(partial(layout.parse_directories, root))
    unlabeled_splits = layout.find_unlabeled_splits(set(directories.values()))
    skipped = [path for path, parts in directories.items() if parts in unlabeled_splits]
    log_skipped_files(skipped, "their split has no class directories, so they have no label")
    samples = []
    for path, parts in directories.items():
        if parts not in unlabeled_splits:
            names, split = parse_directories(parts)
            if not names:
                raise InputError(
                    f"{path} is in no class directory. Move it into one or into one called 'unlabelled', or give a "
                    "CSV file of image and label."
                )
            samples.append(Sample(path, names[0], split, origin=str(path.parent), subdirectories=names[1:]))
    stated = next((sample for sample in samples if sample.split), None)
    if stated and (other := next((sample for sample in samples if sample.label and not sample.split), None)):
        raise InputError(f"{other.origin} holds images in no split, but {stated.origin} is in {stated.split}.")
    return [sample if sample.split or not stated else replace(sample, split="train") for sample in samples]


def _read_annotations(
    root: Path, images: Sequence[Path], files: Sequence[Path], options: ReadOptions
) -> tuple[dict[Path, Annotation], dict[Path, str], set[Path]]:
    """Return the annotations among `files` by image, the splits that COCO file names state, and the files read."""

    def get_key(path: Path) -> tuple[str, ...]:
        return (*(name for name in path.relative_to(root).parts[:-1] if not layout.is_structural(name)), path.stem)

    files = [path for path in files if path.suffix.lower() in annotation_formats.SUFFIXES and path.is_file()]
    images_by_key, reader = defaultdict(list), annotation_formats.AnnotationFiles(options)
    for image in images if files else ():
        images_by_key[get_key(image)].append(image)
    annotations: dict[Path, Annotation] = {}
    splits, used_files = dict[Path, str](), set()
    for path in files:
        if (matches := images_by_key.get(get_key(path))) and reader.is_annotation(path):
            matches = [image for image in matches if image.parent == path.parent] or matches
            if len(matches) > 1:
                raise InputError(f"{path} could annotate {matches[0]} or {matches[1]}. Pair them in a CSV file.")
            found = {matches[0]: reader.read_annotation(path, matches[0])}
        elif annotation_formats.is_coco_file(path):
            found = annotation_formats.read_coco(path, options)
            splits |= dict.fromkeys(found, annotation_formats.parse_coco_split(path))
        else:
            continue
        used_files.add(path)
        annotations |= {
            key: annotations[key].merge_shapes(new) if key in annotations else new for key, new in found.items()
        }
    return annotations, splits, used_files


def _read_split_lists(files: Sequence[Path]) -> dict[str, str]:
    """Return the split of each image stem from lists such as `train.txt` and `val.txt`, if there are several."""
    lists = [
        (split, path) for path in files if path.suffix == ".txt" and (split := layout.SPLITS.get(path.stem.lower()))
    ]
    lines = [(line.strip(), split) for split, path in lists for line in read_text(path).splitlines()]
    splits = {key: split for line, split in lines for key in (PureWindowsPath(line).stem, line)}
    return splits if len(set(splits.values())) > 1 else {}


def _read_tables(root: Path, files: Sequence[Path], options: ReadOptions) -> list[Sample]:
    """Return the samples of the tables among `files` that list labelled images. Raises InputError if ambiguous."""
    paths = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES and "submission" not in path.stem.lower()]
    stem_splits = {path: layout.parse_split(path.stem.lower().replace("label", "")) for path in paths}
    standard = [path for path in paths if path.stem.lower() in _TABLE_STEMS or stem_splits[path]]
    samples_by_table, errors = {}, []
    for path in standard or paths:
        split = stem_splits[path] or layout.find_split(path.relative_to(root).parts[:-1], path)
        try:
            samples = list_table_samples(load_table(path), path, options)
        except MissingColumnError as error:
            errors.append((split, error))
            continue
        if any(sample.label for sample in samples):
            samples_by_table[path] = split, samples
        else:
            errors.append((split, MissingColumnError(f"{path} lists no labelled image.")))
    if fatal := [error for split, error in errors if not samples_by_table or (standard and split != "test")]:
        raise fatal[0]
    splits = {split for split, _ in samples_by_table.values()}
    locations = {(path.parent, split) for path, (split, _) in samples_by_table.items()}
    if len(locations) < len(samples_by_table) or ("" in splits and len(splits) > 1):
        names = ", ".join(map(str, samples_by_table))
        raise InputError(f"{root} has several tables of labels: {names}. Give one of them as the data.")
    return [
        replace(sample, split=sample.split or split) if len(splits) > 1 else sample
        for split, samples in samples_by_table.values()
        for sample in samples
    ]
