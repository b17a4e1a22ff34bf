"""Scores the diagnoses that have no training images."""

import torch
from torch import Tensor

from bridge.loss import OntologyLoss

_CERTAIN_WEIGHT, _RIDGE = 4.0, 30.0  # of `_fit_analogy`; chosen on PlantVillage's validation images
_MIN_SPREAD_RATIO = 0.35  # to the reference images' median, below which the unseen diagnoses' bonus shrinks
_UNSEEN_MIXTURE_PENALTY = 5.0  # such a diagnosis scores like its seen part, and would otherwise tie with it


class UnseenScorer:
    """Replaces the raw scores of unseen diagnoses by ones that can compete with those of the seen diagnoses."""

    def __init__(self, head: OntologyLoss, seen: Tensor, unseen: Tensor, analogy_variables: Tensor | None) -> None:
        """Build the scorer with a bias of 0.

        Args:
            head: The loss module that computes the raw scores.
            seen: [diagnoses] mask of those that occur in the training data.
            unseen: [diagnoses] mask of those to score.
            analogy_variables: [V] mask of those that descriptions are compared on. None keeps the raw scores.
        """
        self._seen_indices, self._unseen_indices = seen.nonzero()[:, 0], unseen.nonzero()[:, 0]
        self._label_count = len(head.bundle.labels)
        self._seen_labels = self._seen_indices[self._seen_indices < self._label_count]
        self._analogy = None if analogy_variables is None else self._fit_analogy(head, analogy_variables)
        self._bias = torch.zeros(len(self._unseen_indices))
        self._min_spread: float | None = None

    def _fit_analogy(self, head: OntologyLoss, variables: Tensor) -> Tensor:
        """Return [unseen, seen]: each unseen description as an affine combination of seen ones, by ridge regression.

        For example, bacterial spot on pepper is near healthy pepper + bacterial spot on tomato - healthy tomato.
        """
        groups = head.bundle.concepts_by_variable
        weights = [_CERTAIN_WEIGHT if any(c.certain and c.property for c in g) else float(bool(g)) for g in groups]
        rows = head.table * torch.tensor(weights) * variables
        rows = rows - rows[self._seen_indices].mean(0)
        known = rows[self._seen_indices]
        gram = known @ known.T + _RIDGE * torch.eye(len(known))
        mix = torch.linalg.solve(gram, known @ rows[self._unseen_indices].T).T
        return mix - mix.mean(1, keepdim=True) + 1 / len(known)

    def calibrate_bias(self, scores: Tensor, cost: float, temperature: float, *, scale_bias: bool) -> None:
        """Set the bias under which the unseen diagnoses take at most `cost` of the reference images.

        `scores` [N, diagnoses] are those images' scores under a bias of 0, divided by `temperature`. For `scale_bias`,
        see `scale_unseen_bias` of `Decoder`.
        """
        margins = scores[:, self._unseen_indices] - scores[:, self._seen_indices].amax(1, keepdim=True)
        if scale_bias and len(self._seen_labels) > 1:
            self._min_spread = _MIN_SPREAD_RATIO * float(self._compute_spread(scores * temperature).median())
        ranked = margins.sort(0, descending=True).values
        best_rank = margins.argsort(0, descending=True).argsort(0).amin(1)
        lost_share = (best_rank[None] < torch.arange(len(ranked))[:, None]).float().mean(1)
        bias = -ranked[int((lost_share <= cost).sum()) - 1] - 1e-3
        if scale_bias:
            bias = bias - _UNSEEN_MIXTURE_PENALTY * (self._unseen_indices >= self._label_count)
        # The temperature divides the bias later, and must neither enlarge a bonus nor shrink a penalty.
        self._bias = torch.minimum(bias * temperature, bias * min(temperature, 1))

    def _compute_spread(self, scores: Tensor) -> Tensor:
        """Return [B, 1]: how far the best seen label lies above their mean, in `scores` [B, diagnoses]."""
        seen = scores[:, self._seen_labels]
        return seen.amax(1, keepdim=True) - seen.mean(1, keepdim=True)

    def adjust_scores(self, scores: Tensor) -> Tensor:
        """Return the raw `scores` [B, diagnoses] with those of the unseen diagnoses replaced and biased."""
        unseen = scores[:, self._unseen_indices]
        if self._analogy is not None:
            unseen = scores[:, self._seen_indices] @ self._analogy.T.to(scores.dtype)
        bias = self._bias
        if self._min_spread:
            bias = torch.minimum(bias, bias * (self._compute_spread(scores) / self._min_spread).clamp(max=1).square())
        return scores.index_copy(1, self._unseen_indices, unseen + bias)
