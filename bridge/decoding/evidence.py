"""What a user states about an image, as hard and soft evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bridge.loss import OntologyLoss
from bridge.theory.theory import Theory
from kg.utils.errors import InputError

SOFT_EVIDENCE_LOGIT = 4.0  # of a symptom that the user reports; finite, since a leaf may be atypical


@dataclass(frozen=True)
class UserEvidence:
    """What the user states about an image."""

    hard: Tensor  # [V] evidence
    soft: Tensor  # [V] logits of the stated symptoms, and 0 elsewhere
    compatible: Tensor  # [diagnoses] mask of those that are consistent with `hard`
    conflicts: Tensor  # [diagnoses, V]: 1 where a diagnosis has the opposite value of a stated symptom, else 0
    states_health: bool  # whether a statement about a class excludes every disorder; one about a crop never does

    def compute_penalties(self, scaled: Tensor, temperature: float) -> Tensor:
        """Return [B, V]: the log odds that a diagnosis loses by a conflict with each stated symptom.

        The penalty cancels a network logit of the opposite sign, and adds the strength of the statement.
        """
        return self.soft.abs() + (-scaled * self.soft.sign()).clamp(min=0) / temperature


def parse_evidence(statements: str | Sequence[str], head: OntologyLoss, competing: Tensor) -> UserEvidence | None:
    """Parse `statements` such as `Tomato;not Halo`. Raises InputError if no `competing` diagnosis fits them.

    A class, a label or a crop is hard evidence. A symptom is soft evidence of bounded strength.
    """
    text = statements if isinstance(statements, str) else ";".join(statements)
    if not text.strip():
        return None
    bundle = head.bundle
    hard, soft = torch.zeros(bundle.num_variables, dtype=torch.int8), torch.zeros(bundle.num_variables)
    for part in filter(str.strip, text.split(";")):
        ((variable, sign),) = bundle.binder.parse_literals(part)
        if hard[variable] == -sign or soft[variable] * sign < 0:
            raise InputError(f"{text!r} contradicts itself.")
        if bundle.binder.is_certain(part):
            hard[variable] = sign
        else:
            soft[variable] = sign * SOFT_EVIDENCE_LOGIT
    compatible = head.find_compatible(hard[None])[0]
    if not compatible.any():
        raise InputError(f"{text!r} is impossible. No diagnosis fits it.")
    if not (compatible & competing).any():
        raise InputError(f"{text!r} is impossible. It fits only labels that training never showed: try --unseen.")
    states_health = any(_states_health(bundle, *statement) for statement in bundle.binder.parse_names(text))
    return UserEvidence(hard, soft, compatible, (head.table * soft < 0).float(), states_health)


def _states_health(bundle: Theory, name: str, sign: int) -> bool:
    binder, evidence = bundle.binder, np.zeros(bundle.num_variables, dtype=np.int8)
    evidence[binder.resolve_variable(name)] = sign
    return binder.is_class(name) and bool(bundle.is_healthy[binder.find_compatible(evidence)].all())
