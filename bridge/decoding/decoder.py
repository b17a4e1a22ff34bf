"""Decodes logits to diagnoses, with user evidence, unseen labels or an edited ontology."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bridge.constraint.circuit import LOG_ZERO
from bridge.decoding.attribution import Contribution, compute_contributions
from bridge.decoding.evidence import SOFT_EVIDENCE_LOGIT, UserEvidence, parse_evidence
from bridge.decoding.fallback import FallbackClass, FallbackSelector
from bridge.decoding.remapping import TheoryMapping
from bridge.decoding.unseen import UnseenScorer
from bridge.loss import OntologyLoss
from bridge.theory.theory import Theory
from kg.utils.errors import InputError

__all__ = ["Contribution", "Decoder", "FallbackClass", "UserEvidence"]


class Decoder:
    """Computes calibrated diagnosis scores from logits.

    Attributes:
        trained: The loss module of the run, on the CPU.
        head: The loss module of `bundle`, which is the edited ontology if there is one.
        seen: [diagnoses] mask of those that occur in the training data.
        competing: [diagnoses] mask of those that can be predicted.
        learnt: [V] mask of the variables that the network was trained on.
    """

    def __init__(
        self,
        trained: OntologyLoss,
        reference: Tensor,
        *,
        temperature: float = 1.0,
        unseen: bool | Tensor = False,
        unseen_cost: float = 0.03,
        scale_unseen_bias: bool = False,
        use_analogy: bool = True,
        edited: Theory | None = None,
        legacy_evidence: bool = False,
    ) -> None:
        """Build the decoder. Raises InputError if `edited` has none of the trained labels.

        Args:
            trained: The loss module of the run.
            reference: [N, V] logits of correctly classified validation images.
            temperature: Divides the scores.
            unseen: Let the diagnoses without training images compete: all, or those in a mask [diagnoses].
            unseen_cost: The maximum share of `reference` that those may take together.
            scale_unseen_bias: Shrink their bonus for an image whose seen scores are much flatter than usual,
                and penalise the mixed infections among them, so that they don't win on no evidence.
            use_analogy: Score them from the seen diagnoses with similar descriptions, and not by their own logits.
            edited: A later version of the ontology to decode under.
            legacy_evidence: Apply user evidence as release 0.5 did, where it could lower a compatible diagnosis.
        """
        self.trained = trained = trained.copy_to_cpu()
        self.head = trained if edited is None else OntologyLoss(edited)
        self.bundle, self.temperature, self.legacy_evidence = self.head.bundle, temperature, legacy_evidence
        self.seen, self.learnt = trained.competing, trained.learnt
        self._mapping = None if edited is None else TheoryMapping(trained.bundle, edited)
        if self._mapping is not None:
            old_indices = self._mapping.match_diagnoses(trained.competing)
            self.seen = torch.tensor([index is not None for index in old_indices])
            if not self.seen.any():
                raise InputError("The edited ontology has none of the labels that the run was trained on.")
            self.learnt = self.remap_variables(trained.learnt[None].float(), share=False)[0] > 0
            remaining = torch.tensor([index for index in old_indices if index is not None])
            kept = torch.isin(trained.compute_scores(reference).argmax(1), remaining)
            reference = reference[kept] if kept.any() else reference
        self.competing = self.seen | unseen
        self._fallback_selector = FallbackSelector(self.head, self.competing)
        self._unseen_scorer: UnseenScorer | None = None
        if (is_unseen := self.competing & ~self.seen).any():
            self._unseen_scorer = UnseenScorer(self.head, self.seen, is_unseen, self.learnt if use_analogy else None)
            scores = self.compute_scores(reference)
            self._unseen_scorer.calibrate_bias(scores, unseen_cost, temperature, scale_bias=scale_unseen_bias)

    def get_modules(self) -> list[torch.nn.Module]:
        """Return the modules that decoding uses."""
        return [self.trained, self.head]

    def compute_logits(self, logits: Tensor, embedding: Tensor) -> Tensor:
        """Return the logits [B, V] that this decoder scores, from a network's `logits` and `embedding`."""
        return logits

    def extend_centroids(self, trained: Tensor) -> Tensor:
        """Return the unit centroids [C, D] of all known classes, given those of the `trained` ones."""
        return trained

    def remap_variables(self, values: Tensor, *, share: bool) -> Tensor:
        """Map `values` [B, V] from the trained variables to those of `bundle`. See `TheoryMapping.remap_variables`."""
        return values if self._mapping is None else self._mapping.remap_variables(values, share=share)

    def parse_evidence(self, statements: str | Sequence[str]) -> UserEvidence | None:
        """Parse `statements` such as `Tomato;not Halo`. Raises InputError if they are impossible."""
        return parse_evidence(statements, self.head, self.competing)

    @torch.no_grad()
    def apply_user_evidence(self, logits: Tensor, evidence: UserEvidence | None = None) -> Tensor:
        """Return logits [B, V]: the network's, or the user's soft `evidence` unless the network's is stronger."""
        return self.prepare_logits(logits, evidence)[1]

    def prepare_logits(self, logits: Tensor, evidence: UserEvidence | None) -> tuple[Tensor, Tensor]:
        """Return the scaled and the unscaled logits [B, V] over the variables of `bundle`."""
        scaled = self.remap_variables(self.trained.scale_logits(logits), share=True)
        raw = self.remap_variables(logits, share=False).masked_fill(~self.head.visible, -SOFT_EVIDENCE_LOGIT)
        if evidence is None:
            return scaled, raw
        is_given = evidence.soft != 0
        if self.legacy_evidence:
            return scaled * ~is_given, torch.where(is_given, evidence.soft, raw)
        return scaled, torch.where(is_given & (raw * evidence.soft.sign() < SOFT_EVIDENCE_LOGIT), evidence.soft, raw)

    def combine_scores(self, scaled: Tensor, soft: Tensor | None = None, hard: Tensor | None = None) -> Tensor:
        """Return the calibrated scores of `scaled` [B, V]. `soft` and `hard` are for `legacy_evidence` only."""
        scores = base = self.head.compute_raw_scores(scaled)
        if self._unseen_scorer is not None:
            scores = self._unseen_scorer.adjust_scores(base)
        scores = scores / self.temperature
        if soft is not None:
            scores = scores + self.head.compute_raw_scores(soft)
        if hard is not None:
            scores = scores + (self.head.compute_raw_scores(scaled, hard) - base)
        return scores.masked_fill(~self.competing, LOG_ZERO)

    @torch.no_grad()
    def compute_scores(self, logits: Tensor, evidence: UserEvidence | None = None) -> Tensor:
        """Return calibrated log odds [B, diagnoses], up to a constant.

        `evidence` lowers only the scores of the diagnoses that contradict it, so the others cannot lose probability.
        """
        scaled = self.prepare_logits(logits, evidence)[0]
        if evidence is None:
            return self.combine_scores(scaled)
        if self.legacy_evidence:
            return self.combine_scores(scaled, evidence.soft[None], evidence.hard)
        penalties = evidence.compute_penalties(scaled, self.temperature) @ evidence.conflicts.T.to(scaled.dtype)
        return (self.combine_scores(scaled) - penalties).masked_fill(~evidence.compatible, LOG_ZERO)

    def compute_attributions(
        self,
        logits: Tensor,
        evidence: UserEvidence | None,
        chosen: int,
        rival: int,
        region_logits: Tensor | None = None,
    ) -> list[Contribution]:
        """Decompose the log odds of the diagnosis `chosen` over `rival`, for one image's `logits` [V].

        Each term is an Aumann-Shapley value: a logit times its mean gradient on the straight path from zero logits. For
        a concept that only one of the diagnoses has, that is its scaled logit. Each row of `region_logits` [R, V] is
        a part of `logits` that gets its own term, and the concepts and labels divide the remainder. A stated symptom's
        term is its penalty, net of the network logit that it cancels. The list is empty if `rival` is impossible.
        """
        pair = torch.tensor([[chosen, rival]])
        return self.compute_batch_attributions(logits[None], evidence, pair, [region_logits])[0]

    def compute_batch_attributions(
        self, logits: Tensor, evidence: UserEvidence | None, pairs: Tensor, region_logits: Sequence[Tensor | None]
    ) -> list[list[Contribution]]:
        """Return `compute_attributions` for each row of `logits` [B, V] and of `pairs` [B, 2]: chosen and rival."""
        return compute_contributions(self, logits, evidence, pairs, region_logits)

    def compute_disagreement(self, logits: Tensor, diagnoses: Tensor) -> Tensor:
        """Return [B]: the cross-entropy of the concept logits against the descriptions of `diagnoses`."""
        expected = (self.head.table[diagnoses] * self.learnt)[:, len(self.bundle.labels) :]
        observed = self.apply_user_evidence(logits)[:, len(self.bundle.labels) :]
        return (torch.nn.functional.softplus(-expected * observed) * (expected != 0)).sum(1)

    def is_below_confidence(
        self,
        probabilities: Tensor,
        confidence: float,
        evidence: UserEvidence | None = None,
        prior: Tensor | None = None,
    ) -> Tensor:
        """Return [B]: whether neither a diagnosis nor a fallback class reaches `confidence`. See `FallbackSelector`."""
        evidence = None if self.legacy_evidence else evidence
        return self._fallback_selector.is_below_confidence(probabilities, confidence, evidence, prior)

    def find_fallback_class(
        self,
        probabilities: Tensor,
        confidence: float,
        evidence: UserEvidence | None = None,
        prior: Tensor | None = None,
    ) -> FallbackClass | None:
        """Return the narrowest class that reaches `confidence`. See `FallbackSelector.find_fallback_class`."""
        evidence = None if self.legacy_evidence else evidence
        return self._fallback_selector.find_fallback_class(probabilities, confidence, evidence, prior)
