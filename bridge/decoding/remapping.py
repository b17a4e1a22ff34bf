"""Maps the variables and diagnoses of a trained theory to those of an edited one."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from bridge.theory.theory import Theory


def _match_renamed_labels(old: Theory, new: Theory) -> dict[Any, int]:
    """Map new label IRIs to the removed labels with which they uniquely share their name or their true concepts."""

    def index_labels(bundle: Theory, other: Theory) -> dict[Any, int]:
        indices_by_key: defaultdict[Any, list[int]] = defaultdict(list)
        for index, label in enumerate(bundle.labels):
            if label.iri not in other.variable_by_name:
                true = ((c.property, c.concept) for c in bundle.concepts if bundle.table[index, c.variable] > 0)
                for key in (frozenset(true), label.name):
                    indices_by_key[key].append(index)
        return {key: indices[0] for key, indices in indices_by_key.items() if len(indices) == 1}

    removed, added = index_labels(old, new), index_labels(new, old)
    described = {key for key in removed if isinstance(key, str) or any(prop for prop, _ in key)}
    return {new.labels[added[key]].iri: removed[key] for key in added if key in described}


class TheoryMapping:
    """Matches the variables of the theory `new` to those of `old`, by name or as renamed labels."""

    def __init__(self, old: Theory, new: Theory) -> None:
        self._old, self._new = old, new
        self._old_variables = variables = {**old.variable_by_name, **_match_renamed_labels(old, new)}
        pairs = [(variables[name], v) for name, v in new.variable_by_name.items() if name in variables]
        self._variable_pairs = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        self._multiplicities = [indices.bincount()[indices] for indices in self._variable_pairs]

    def match_diagnoses(self, selected: Tensor) -> list[int | None]:
        """Return the old index of each new diagnosis, or None if it is not in the mask `selected` [old diagnoses]."""
        old_indices = {frozenset(self._old.diagnoses[d]): d for d in selected.nonzero()[:, 0].tolist()}
        old_labels = [self._old_variables.get(label.iri, -1) for label in self._new.labels]
        return [old_indices.get(frozenset(old_labels[label] for label in d)) for d in self._new.diagnoses]

    def remap_variables(self, values: Tensor, *, share: bool) -> Tensor:
        """Map `values` [B, V] from the old variables to the new ones.

        With `share`, a value is divided among the variables that it was split into, which preserves the sum. Otherwise
        each new variable gets the mean of its sources.
        """
        old, new = self._variable_pairs
        parts = values[:, old] / self._multiplicities[0 if share else 1]
        return values.new_zeros(values.shape[0], self._new.num_variables).scatter_add(1, new.expand_as(parts), parts)
