"""Decomposes the log odds between two diagnoses into additive terms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bridge.constraint.circuit import IMPOSSIBLE_THRESHOLD
from bridge.decoding.evidence import UserEvidence

if TYPE_CHECKING:
    from bridge.decoding.decoder import Decoder

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_MAX_PATH_LOGITS = 1 << 17  # in one backward pass of the attribution; bounds its memory


class Contribution(NamedTuple):
    """One additive term of the log odds between two diagnoses."""

    kind: str  # region, concept, given (by the user), label (the labels' own logits) or prior
    variable: int | None  # for a region, its row in `region_logits`
    log_odds: float


def compute_contributions(
    decoder: "Decoder",
    logits: Tensor,
    evidence: UserEvidence | None,
    pairs: Tensor,
    region_logits: Sequence[Tensor | None],
) -> list[list[Contribution]]:
    """Return `Decoder.compute_attributions` for each row of `logits` [B, V] and of `pairs` [B, 2]: chosen and rival."""
    scores = decoder.compute_scores(logits, evidence).gather(1, pairs)
    scaled = decoder.prepare_logits(logits, evidence)[0].detach().double()
    batch_size = max(1, _MAX_PATH_LOGITS // (len(_NODES) * scaled.shape[1]))
    batches = zip(scaled.split(batch_size), pairs.split(batch_size), strict=True)
    slopes, *given_slopes = map(
        torch.cat, zip(*(_integrate_gradients(decoder, *batch, evidence) for batch in batches), strict=True)
    )
    terms = {"concept": scaled * slopes}
    if evidence and decoder.legacy_evidence:
        terms["given"] = evidence.soft * given_slopes[0]
    elif evidence:  # the term of a cancelled network logit joins the penalty that cancels it
        direction = evidence.conflicts[pairs[:, 1]] - evidence.conflicts[pairs[:, 0]]
        is_cancelled = (direction != 0) & (scaled * evidence.soft < 0)
        penalties = evidence.compute_penalties(scaled, decoder.temperature)
        terms["given"] = direction * penalties + terms["concept"] * is_cancelled
        terms["concept"], slopes = terms["concept"] * ~is_cancelled, slopes * ~is_cancelled
    rows, label_count = [list[Contribution]() for _ in range(len(logits))], len(decoder.bundle.labels)
    counts = [0 if values is None else len(values) for values in region_logits]
    if any(counts):
        owners = torch.repeat_interleave(torch.tensor(counts))
        stacked = torch.cat([values for values in region_logits if values is not None])
        region_terms = decoder.prepare_logits(stacked, evidence)[0].detach() * slopes[owners]
        terms["concept"] = terms["concept"].index_add(0, owners, region_terms, alpha=-1)
        for owner, value in zip(owners.tolist(), region_terms.sum(1).tolist(), strict=True):
            rows[owner].append(Contribution("region", len(rows[owner]), value))
    for kind, values in terms.items():
        is_listed = (values.abs() > 1e-9) & (torch.arange(values.shape[1]) >= label_count)
        for owner, variable, value in zip(*is_listed.nonzero().T.tolist(), values[is_listed].tolist(), strict=True):
            rows[owner].append(Contribution(kind, variable, value))
    label_terms, totals = terms["concept"][:, :label_count].sum(1).tolist(), (scores[:, 0] - scores[:, 1]).tolist()
    for row, label_term, total in zip(rows, label_terms, totals, strict=True):
        row.append(Contribution("label", None, label_term))
        row.append(Contribution("prior", None, total - sum([term.log_odds for term in row])))
    is_impossible = (scores[:, 1] < IMPOSSIBLE_THRESHOLD).tolist()
    return [[] if is_empty else row for row, is_empty in zip(rows, is_impossible, strict=True)]


def _integrate_gradients(
    decoder: "Decoder", scaled: Tensor, pairs: Tensor, evidence: UserEvidence | None
) -> list[Tensor]:
    """Return the mean gradient [B, V] of the log odds of `pairs` on the straight path from zero to `scaled`.

    With `legacy_evidence`, the soft evidence has its own path, and its gradient is the second item.
    """
    legacy = evidence if decoder.legacy_evidence else None
    ends = [scaled, legacy.soft.double().expand_as(scaled)] if legacy else [scaled]
    nodes, weights = torch.from_numpy((_NODES + 1) / 2)[:, None, None], torch.from_numpy(_WEIGHTS / 2)
    paths = [(nodes * end).flatten(0, 1).requires_grad_() for end in ends]
    with torch.enable_grad():
        scores = decoder.combine_scores(paths[0], *((paths[1], legacy.hard) if legacy else ()))
        chosen, rival = scores.gather(1, pairs.repeat(len(nodes), 1)).unflatten(0, (len(nodes), -1)).unbind(2)
        gradients = torch.autograd.grad((weights @ (chosen - rival)).sum(), paths)
    return [gradient.unflatten(0, (len(nodes), -1)).sum(0) for gradient in gradients]
