"""Stratified splits that keep each group, and each set of near-duplicates, in one split."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

from networkx.utils import UnionFind

from bridge import InputError
from bridge.utils import format_count
from neural.config import Config
from neural.data.duplicates import DuplicateIndex
from neural.data.layout import SPLITS
from neural.runtime.progress import log
from neural.sample import CORRECTIONS_SOURCE, UNLABELLED_SOURCE, Sample

_RANKS = {"train": 0, "val": 1, "test": 2}
_TRAINING_SOURCES = (UNLABELLED_SOURCE, CORRECTIONS_SOURCE)


def find_clusters(samples: Sequence[Sample], duplicates: DuplicateIndex) -> list[list[int]]:
    """Return the indices of each cluster of samples that share a group or are similar images."""
    sets = UnionFind(range(len(samples)))
    first: dict[object, int] = {}
    for index, sample in enumerate(samples):
        if sample.group:
            sets.union(index, first.setdefault(("group", sample.group), index))
        sets.union(index, first.setdefault(duplicates.get_similarity_key(sample), index))
    return sorted(map(sorted, sets.to_sets()))


def assign_splits(samples: Sequence[Sample], config: Config) -> list[Sample]:
    """Give every sample a split. The data's own splits are kept, unless `config.folds` is set.

    Each source is split on its own terms; corrections and unlabelled photos are for training. Drops the copies of a
    corrected photo or of an image in a later split, and the photos with contradictory labels. Raises InputError if
    only some samples of a source have a split, or if no labelled training image remains.
    """
    stated = {sample.source for sample in samples if sample.label and sample.split}
    missing = next((s for s in samples if s.label and not s.split and s.source in stated), None)
    if missing and not config.folds:
        raise InputError(f"{missing.origin} has no split, though other rows have one.")
    duplicates = DuplicateIndex(samples)
    corrected = {duplicates.get_copy_key(sample) for sample in samples if sample.source == CORRECTIONS_SOURCE}
    added = [sample for sample in samples if sample.source in _TRAINING_SOURCES]
    samples = [s for s in samples if s.source not in _TRAINING_SOURCES and duplicates.get_copy_key(s) not in corrected]
    samples = duplicates.drop_label_conflicts(samples, lambda sample: sample.split == "test" and not config.folds)
    if config.folds:
        shares = {str(fold): 1 / config.folds for fold in range(config.folds)}
        parts = _partition_samples(samples, shares, config.split_seed, duplicates)
        samples = [replace(s, split="test" if s.split == str(config.fold) and s.label else "train") for s in parts]
    else:
        shares = {"train": 1 - config.val_fraction - config.test_fraction, "val": config.val_fraction}
        shares["test"] = config.test_fraction
        samples = _partition_subset(samples, lambda s: s.source not in stated, shares, config.split_seed, duplicates)
    samples = [sample if sample.split else replace(sample, split="train") for sample in samples]
    validated = {sample.source for sample in samples if sample.split == "val"}
    shares = {"train": 1 - config.val_fraction, "val": config.val_fraction}
    samples = _partition_subset(
        samples, lambda s: s.split == "train" and s.source not in validated, shares, config.split_seed, duplicates
    )
    samples = _drop_leaked_samples([*samples, *added], duplicates)
    if not any(sample.split == "train" and sample.label for sample in samples):
        raise InputError("There is no labelled image to train on.")
    return _drop_signatures(samples)


def _drop_signatures(samples: Sequence[Sample]) -> list[Sample]:
    """Each loader worker gets a copy of the samples, and a signature takes several kilobytes."""
    return [replace(sample, signature=b"") for sample in samples]


def _get_label_key(sample: Sample) -> Hashable:
    """Equal for all spellings of a label in one source, once it is bound."""
    return sample.source, (sample.diagnoses, sample.crop) if sample.label and sample.diagnoses else sample.label


def _partition_subset(
    samples: list[Sample],
    is_selected: Callable[[Sample], bool],
    shares: dict[str, float],
    seed: int,
    duplicates: DuplicateIndex,
) -> list[Sample]:
    """Partition the selected samples, which come first in the result.

    A cluster that has a similar image among the other sources' samples takes that image's split.
    """
    selected, others = [s for s in samples if is_selected(s)], [s for s in samples if not is_selected(s)]
    names = {sample.source for sample in selected}
    ranked = sorted((s for s in others if s.source not in names and s.split), key=lambda s: _RANKS[s.split])
    inherited = {duplicates.get_similarity_key(sample): sample.split for sample in ranked}
    assigned = _partition_samples(selected, shares, seed, duplicates)
    for cluster in find_clusters(assigned, duplicates) if inherited else ():
        if splits := {inherited.get(duplicates.get_similarity_key(assigned[index]), "") for index in cluster} - {""}:
            for index in cluster:
                assigned[index] = replace(assigned[index], split=max(splits, key=_RANKS.__getitem__))
    return assigned + others


def _partition_samples(
    samples: list[Sample], shares: dict[str, float], seed: int, duplicates: DuplicateIndex
) -> list[Sample]:
    """Assign each cluster, largest first, to the split with the largest deficit of its labels."""
    groups = find_clusters(samples, duplicates)
    random.Random(seed).shuffle(groups)
    totals = Counter(map(_get_label_key, samples))
    counts = {part: Counter[Hashable]() for part in shares}
    assigned = list(samples)
    for group in sorted(groups, key=len, reverse=True):
        labels = Counter(_get_label_key(samples[index]) for index in group if samples[index].label)
        deficits = {
            part: sum(n * (1 - (counts[part][label] + n / 2) / (share * totals[label])) for label, n in labels.items())
            for part, share in shares.items()
            if share > 0
        }
        has_new_label = "train" in shares and (not labels or any(not counts["train"][label] for label in labels))
        part = "train" if has_new_label else max(deficits, key=lambda name: (deficits[name], -counts[name].total()))
        counts[part] += labels
        for index in group:
            assigned[index] = replace(samples[index], split=part)
    return assigned


def _drop_leaked_samples(samples: Sequence[Sample], duplicates: DuplicateIndex) -> list[Sample]:
    """Keep a photo or a group that occurs in several splits only in the last of train, val and test."""
    latest: defaultdict[str, int] = defaultdict(int)
    for sample in samples:
        for key in filter(None, (duplicates.get_copy_key(sample), sample.group)):
            latest[key] = max(latest[key], _RANKS[sample.split])
    kept = [_RANKS[s.split] == max(latest[duplicates.get_copy_key(s)], latest[s.group]) for s in samples]
    if not all(kept):
        count, example = kept.count(False), samples[kept.index(False)].image
        log.warning(
            f"Left out {format_count(count, 'image')}, such as {example}: a later split has a copy or the same group."
        )
    return [sample for sample, keep in zip(samples, kept, strict=True) if keep]


def subsample_per_class(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Keep at most `count` training images per label. Labels with the same diagnoses count as one."""
    counts = Counter[Hashable]()
    kept = set()
    for index in random.Random(seed).sample(range(len(samples)), len(samples)):
        sample = samples[index]
        counts[_get_label_key(sample)] += sample.split == "train"
        is_exempt = sample.split != "train" or not sample.label or sample.source in _TRAINING_SOURCES
        if is_exempt or counts[_get_label_key(sample)] <= count:
            kept.add(index)
    return [samples[index] for index in sorted(kept)]


def select_evaluation_samples(
    samples: Sequence[Sample], split_names: str | None, recorded_splits: Mapping[str, str], *, folds: bool
) -> list[Sample]:
    """Return the labelled samples to evaluate. Raises InputError if there is none.

    Args:
        samples: Fingerprinted samples.
        split_names: Splits joined by commas, or `all`. The default is the test split, else the images that the run did
            not use, else val, else all.
        recorded_splits: The run's split for each image digest.
        folds: Whether the run is one fold of a cross-validation.
    """

    def get_split(sample: Sample) -> str:
        recorded = recorded_splits.get(sample.digest, sample.split)
        copy_of_test = sample.split and recorded == "test" and not folds
        return sample.split if copy_of_test else recorded

    def is_exempt(sample: Sample) -> bool:
        return sample.digest in recorded_splits or (sample.split == "test" and not folds)

    if not all(map(is_exempt, samples)):  # images that `assign_splits` dropped must not count as unseen data
        samples = DuplicateIndex(samples).drop_label_conflicts(samples, is_exempt)
    parts = [(sample, get_split(sample)) for sample in samples if sample.label]
    unseen = [sample for sample, _ in parts if sample.digest not in recorded_splits]
    if split_names is None:
        options = [[s for s, part in parts if part in ("test", "")], unseen, [s for s, part in parts if part == "val"]]
        chosen = next(filter(None, options), [sample for sample, _ in parts])
    else:
        names = {SPLITS.get(name.strip().lower(), name.strip()) for name in split_names.split(",")}
        if not names <= {"train", "val", "test", "all"}:
            raise InputError(f"The split {split_names!r} is not train, val, test or all, or several joined by commas.")
        chosen = [sample for sample, part in parts if part in names or "all" in names]
    if not chosen:
        scope = f" in the split {split_names}" if split_names else ""
        raise InputError(f"There is no labelled image to score{scope}.")
    return _drop_signatures(chosen)
