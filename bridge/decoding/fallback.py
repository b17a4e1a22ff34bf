"""The class that answers for an image when no single diagnosis is probable enough."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from bridge.decoding.evidence import UserEvidence
from bridge.loss import OntologyLoss
from bridge.theory.types import Concept


class FallbackClass(NamedTuple):
    """A fallback class: its display name, its probability and the concepts that define it."""

    text: str
    probability: float
    concepts: tuple[Concept, ...] = ()


class FallbackSelector:
    """Selects among the classes, crops and causes that group the diagnoses in the mask `competing`."""

    def __init__(self, head: OntologyLoss, competing: Tensor) -> None:
        self._table, self._competing = head.table, competing
        self._concepts = [concept for concept in head.bundle.concepts if concept.certain]
        groups = (head.table[:, [concept.variable for concept in self._concepts]] > 0) & competing[:, None]
        self._members = groups & (groups.sum(0) < competing.sum())

    def is_below_confidence(
        self, probabilities: Tensor, confidence: float, evidence: UserEvidence | None, prior: Tensor | None
    ) -> Tensor:
        """Return [B]: whether neither a diagnosis nor a fallback class is an answer. See `find_fallback_class`."""
        members = self._members
        if evidence is None or prior is None:
            return _compute_highest_probability(probabilities, members) < confidence
        is_informative = (~members & (evidence.compatible & self._competing)[:, None]).any(0)
        is_below = _compute_highest_probability(probabilities, members & is_informative) < confidence
        return is_below & ~self._find_retained_classes(probabilities, confidence, evidence, prior).any(1)

    def _find_retained_classes(
        self, probabilities: Tensor, confidence: float, evidence: UserEvidence, prior: Tensor
    ) -> Tensor:
        """Return [B, fallback concepts]: those that reach `confidence` in `prior` and that `evidence` does not refute.

        Their members that are consistent with `evidence` must include the best diagnosis, or have half the probability.
        """
        members = self._members.to(probabilities.dtype)
        consistent = members * (evidence.conflicts.sum(1, keepdim=True) == 0)
        has_majority = probabilities @ consistent >= min(confidence, 0.5)
        return (prior @ members >= confidence) & (has_majority | (consistent[probabilities.argmax(1)] > 0))

    def find_fallback_class(
        self, probabilities: Tensor, confidence: float, evidence: UserEvidence | None, prior: Tensor | None
    ) -> FallbackClass | None:
        """Return the narrowest class, with a crop or cause if that narrows it, that reaches `confidence`.

        Args:
            probabilities: [diagnoses], after `evidence`.
            confidence: The probability that a class must reach.
            evidence: What the user states. A class that only repeats it is no answer.
            prior: [diagnoses], the probabilities without `evidence`. Their fallback class is kept or narrowed, unless
                `evidence` refutes it.
        """
        candidates = self._concepts
        if evidence is None or prior is None:
            concepts = self._narrow_class([], candidates, probabilities, confidence, self._competing)
        elif self.is_below_confidence(probabilities[None], confidence, evidence, prior[None]):
            return None
        else:
            is_retained = self._find_retained_classes(probabilities[None], confidence, evidence, prior[None])
            retained = list(compress(candidates, is_retained[0].tolist()))
            retained = self._narrow_class([], retained, prior, confidence, self._competing)
            concepts = self._narrow_class(retained, candidates, probabilities, confidence, evidence.compatible)
            for concept in retained:  # omit one that a narrower concept of its kind implies
                peers = [c for c in concepts if c != concept and c.property == concept.property]
                if not (self._find_members(peers) & ~self._find_members([concept])).any():
                    concepts.remove(concept)
            concepts.sort(key=lambda concept: bool(concept.property))
        text = ", ".join(f"{concept.relation} {concept.name}".strip() for concept in concepts)
        probability = float(probabilities[self._find_members(concepts)].sum())
        return FallbackClass(text, probability, tuple(concepts)) if concepts else None

    def _find_members(self, concepts: Sequence[Concept]) -> Tensor:
        """Return the mask [diagnoses] of the competing ones that have all `concepts`."""
        return (self._table[:, [concept.variable for concept in concepts]] > 0).all(1) & self._competing

    def _narrow_class(
        self,
        concepts: Sequence[Concept],
        candidates: Sequence[Concept],
        probabilities: Tensor,
        confidence: float,
        possible: Tensor,
    ) -> list[Concept]:
        """Return `concepts`, then the class and the restriction among `candidates` that narrow them most.

        Each addition must reach `confidence`. It is ranked by its members in the mask `possible`, then by all.
        """
        concepts = list(concepts)
        for is_class in (True, False):
            selected = self._find_members(concepts)
            members = (self._table > 0) & selected[:, None]
            sizes, possible_sizes = members.sum(0).tolist(), members[possible].sum(0).tolist()
            masses = (probabilities @ members.to(probabilities.dtype)).tolist()
            entries = [
                (possible_sizes[c.variable], sizes[c.variable], -masses[c.variable], len(c.name), str(c), c)
                for c in candidates
                if is_class != bool(c.property) and masses[c.variable] >= confidence
            ]
            if entries and (best := min(entries, key=lambda entry: entry[:5]))[1] < selected.sum():
                concepts.append(best[-1])
        return concepts


def _compute_highest_probability(probabilities: Tensor, members: Tensor) -> Tensor:
    """Return [B]: the maximum over the diagnoses and over the classes with the `members` [diagnoses, classes]."""
    return torch.cat([probabilities, probabilities @ members.to(probabilities.dtype)], 1).amax(1)
