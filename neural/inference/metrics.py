"""Classification metrics. All are fractions; an undefined one is None."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torchmetrics.functional import classification

from bridge import OntologyLoss
from bridge.theory.naming import get_diagnosis_names
from neural.inference.postprocessor import Decision

_RATE_NAMES = ("precision", "recall", "f1", "specificity", "auc")
SCORES = (
    *("accuracy", "accuracy_error"),
    *(f"{average}_{rate}" for average in ("macro", "weighted") for rate in _RATE_NAMES),
    *("violations", "violations_before_decoding", "calibration_error", "abstained", "concept_f1", "concept_auc"),
)
ANSWER_SCORES = ("named", "named_accuracy", "set_coverage", "set_size")
MASK_SCORES = ("mean_iou", "lesion_iou", "severity_r2", "severity_mae")  # of a segmentation model


def compute_metrics(head: OntologyLoss, decision: Decision, evidence: Tensor) -> dict[str, Any]:
    """Score a `decision` against labels `evidence` [N, V].

    A coarse label counts as correct if the diagnosis is compatible with it. Per-class metrics use full labels only.
    """
    bundle, label_count, beliefs = head.bundle, head.num_labels, decision.beliefs
    compatible = head.find_compatible(evidence)
    correct = compatible.gather(1, decision.diagnosis[:, None])[:, 0]
    names = get_diagnosis_names(bundle)
    accuracy, confidence = float(correct.float().mean()), decision.probabilities.amax(1).clamp(0, 1)
    exact, members = compatible.sum(1) == 1, head.table[:, :label_count] > 0
    true, predicted = compatible[exact].int().argmax(1), decision.diagnosis[exact]
    label_probabilities = decision.probabilities[exact] @ members.float()
    per_class = _score_columns(members[predicted], label_probabilities, members[true] * 2 - 1)
    targets = head.compute_targets(evidence, compatible)[:, label_count:]
    per_variable = _score_columns(beliefs[:, label_count:] > 0, beliefs[:, label_count:].double().sigmoid(), targets)
    independent = torch.where(beliefs > 0, 1, -1) * (torch.arange(bundle.num_variables) >= label_count)
    present, (columns, rows) = torch.stack([predicted, true]).unique(return_inverse=True)
    confusion = classification.multiclass_confusion_matrix(columns, rows, len(present), validate_args=False)
    return {
        "n": len(correct),
        "accuracy": accuracy,
        "accuracy_error": math.sqrt(accuracy * (1 - accuracy) / len(correct)),
        **{f"macro_{rate}": _average_rate(per_class.values(), rate) for rate in _RATE_NAMES},
        **{f"weighted_{rate}": _average_rate(per_class.values(), rate, "support") for rate in _RATE_NAMES},
        "violations": float((~head.find_compatible(torch.where(decision.assignment > 0, 1, -1)).any(1)).float().mean()),
        "violations_before_decoding": float((~head.find_compatible(independent).any(1)).float().mean()),
        "calibration_error": float(classification.binary_calibration_error(confidence, correct.long())),
        "abstained": float(decision.unknown.float().mean()),
        "concept_f1": _average_rate(per_variable.values(), "f1"),
        "concept_auc": _average_rate(per_variable.values(), "auc"),
        "per_class": {bundle.labels[i].iri: {"label": bundle.labels[i].name, **row} for i, row in per_class.items()},
        "concepts": [
            {"concept": str(concept), **row}
            for index, row in per_variable.items()
            for concept in bundle.concepts_by_variable[label_count + index]
        ],
        "confusion": {"labels": [names[index] for index in present.tolist()], "matrix": confusion.tolist()},
    }


def compute_answer_metrics(
    decision: Decision, compatible: Tensor, confidence: float, sets: Tensor | None
) -> dict[str, float | None]:
    """Score the diagnoses that reach `confidence`, and the prediction `sets`, against the true ones [N, K]."""
    is_named = ~decision.unknown & (decision.probabilities.amax(1) >= confidence)
    correct = compatible.gather(1, decision.diagnosis[:, None])[is_named]
    return {
        "named": float(is_named.float().mean()),
        "named_accuracy": float(correct.float().mean()) if len(correct) else None,
        "set_coverage": None if sets is None else float((sets & compatible).any(1).float().mean()),
        "set_size": None if sets is None else float(sets.sum(1).float().mean()),
    }


def _score_columns(predicted: Tensor, probabilities: Tensor, targets: Tensor) -> dict[int, dict[str, Any]]:
    """Score each column of [N, C] tensors that is true or predicted somewhere. A target of 0 is open and ignored."""
    columns = ((predicted & (targets != 0)) | (targets > 0)).any(0).nonzero()[:, 0].tolist()
    rows = {}
    for column, predictions, ranked, states in zip(
        columns, *(values.T[columns] for values in (predicted, probabilities.clamp(0, 1), targets)), strict=True
    ):
        known, true = states != 0, (states > 0).long()
        counts = classification.binary_stat_scores(predictions[known].long(), true[known], validate_args=False)
        true_positives, false_positives, true_negatives, _, support = counts.tolist()
        negative_count = false_positives + true_negatives
        rows[column] = {
            "support": support,
            "precision": true_positives / max(true_positives + false_positives, 1),
            "recall": true_positives / max(support, 1),
            "f1": 2 * true_positives / (true_positives + false_positives + support),
            "specificity": true_negatives / negative_count if negative_count else None,
            "auc": float(classification.binary_auroc(ranked[known], true[known], validate_args=False))
            if support and negative_count
            else None,
        }
    return rows


def _average_rate(rows: Iterable[dict[str, Any]], rate: str, weight_key: str = "") -> float | None:
    pairs = [(row[rate], row.get(weight_key, 1)) for row in rows if row[rate] is not None]
    total = sum(weight for _, weight in pairs)
    return sum(value * weight for value, weight in pairs) / total if total else None
