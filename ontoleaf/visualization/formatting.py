"""Results as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

_OPTIONAL_COLUMNS = ("stage", "severity", "lesions", "grade")  # fields that only some models give

_MAX_LISTED_SET_SIZE = 5


def format_table(rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> str:
    """Return `rows` as aligned plain text, with `columns` or else all keys. No cell is truncated or wrapped.

    Control characters become spaces. `rich.table.Table` is not used, since it takes about 10 s for 50,000 rows.
    """
    columns = columns or list(dict.fromkeys(key for row in rows for key in row))
    cells = [list(columns), *([_format_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(cell_len(line[index]) for line in cells) for index in range(len(columns))]
    return "\n".join("  ".join(map(set_cell_size, line, widths)).rstrip() for line in cells)


def _format_cell(value: Any) -> str:
    text = "" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
    return "".join(char if char.isprintable() else " " for char in text)


def format_list(title: str, items: Sequence[str], limit: int, option: str) -> str:
    """Return `title` and at most `limit` indented `items`. `option` is the command or option that lists all."""
    remainder = [f"... and {len(items) - limit} more ({option} lists all)"] if len(items) > limit else []
    return "\n  ".join([title, *items[:limit], *remainder])


def _format_section(title: str, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> list[str]:
    return ["", title, *(f"  {line}" for line in format_table(rows, columns).splitlines())]


def get_solution_rows(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the solutions in SPARQL results JSON, with each term as its lexical form."""
    return [{name: term["value"] for name, term in row.items()} for row in results["results"]["bindings"]]


def format_solutions(results: Mapping[str, Any]) -> str:
    """Format SPARQL results JSON."""
    if "boolean" in results:
        return str(results["boolean"]).lower()
    return format_table(get_solution_rows(results), results["head"]["vars"])


def get_class_rows(scores: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of `scores["per_class"]`, each with a unique `label`."""
    from bridge.theory.naming import disambiguate_names  # loads numpy and the SAT solver, which --help must not

    names = disambiguate_names({iri: row["label"] for iri, row in scores["per_class"].items()})
    return [row | {"label": names[iri]} for iri, row in scores["per_class"].items()]


def format_metrics(result: Mapping[str, Any]) -> str:
    """Format the result of `Run.evaluate`."""
    metric_names = ("precision", "recall", "f1", "specificity", "auc")
    averages = [
        {"label": f"({kind})"} | {name: result[f"{kind}_{name}"] for name in metric_names}
        for kind in ("macro", "weighted")
    ]
    names, matrix = result["confusion"]["labels"], result["confusion"]["matrix"]
    confusions = [(-n, names[i], names[j]) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
    lines = [format_table([*get_class_rows(result), *averages], ["label", "support", *metric_names]), ""]
    lines += [f"{-count} x {actual} taken for {predicted}" for count, actual, predicted in sorted(confusions)[:5]]
    lines += [
        "",
        f"Accuracy {result['accuracy']:.1%} (standard error {result['accuracy_error']:.1%}) on {result['n']} images",
        f"Ontology violations {result['violations']:.1%} (before decoding {result['violations_before_decoding']:.1%})",
        f"Calibration error {result['calibration_error']:.1%}; answered unknown {result['abstained']:.1%}",
    ]
    if result.get("named_accuracy") is not None:
        lines.append(f"Named a diagnosis for {result['named']:.1%}, of which {result['named_accuracy']:.1%} are right")
    if result.get("set_coverage") is not None:
        lines.append(
            f"Prediction sets cover {result['set_coverage']:.1%}, with {result['set_size']:.1f} diagnoses each"
        )
    if result["concept_auc"] is not None:
        lines.append(f"Concepts: F1 {result['concept_f1']:.3f}, AUC {result['concept_auc']:.3f}")
    if result.get("n_masks"):
        keys = ("mean_iou", "lesion_iou", "severity_r2", "severity_mae")
        mask_scores = ", ".join(f"{key} {_format_cell(result[key])}" for key in keys)
        lines.append(f"On {result['n_masks']} masks: {mask_scores}")
    if result.get("trained_on"):
        lines.append(f"{result['trained_on']} of these images were trained on.")
    return "\n".join(lines)


def format_predictions(results: Sequence[Mapping[str, Any]]) -> str:
    """Format the non-empty result of `Run.predict`."""
    rows = [{**row, "best guess": row["label"]} for row in results]
    optional_columns = [key for key in _OPTIONAL_COLUMNS if key in rows[0]]
    return format_table(rows, ["image", "answer", "best guess", "probability", *optional_columns])


def format_validation_summary(detectors: Sequence[Mapping[str, Any]]) -> str:
    """Return one line that counts the validated symptoms among the `detectors` of a run's metrics."""
    if not detectors:
        return "No symptom is validated: this run has no symptom detectors."
    count = sum(row["validated"] for row in detectors)
    return f"Validated symptoms: {count} of {len(detectors)}. Only those can be observed; report.html lists them."


def format_answer(result: Mapping[str, Any]) -> list[str]:
    """Return the headline of a prediction, and a second line with the best guess if that is not the answer."""
    headline = result["answer"] + ("" if result["unknown"] else f" ({result['answer_probability']:.1%})")
    if not result["unknown"] and result["answer"] == result["label"]:
        return [headline]
    guess = f"The best guess is {result['label']} ({result['probability']:.1%})."
    if 1 < len(names := result.get("prediction_set", ())) <= _MAX_LISTED_SET_SIZE:
        guess += f" For {result['coverage']:.0%} coverage, consider: {'; '.join(names)}."
    return [headline, guess]


def _describe_location(row: Mapping[str, Any]) -> str:
    if "region" not in row:
        return "whole leaf"
    return f"region {row['region']:.0f}" + (f" and {row['regions'] - 1:.0f} more" if row["regions"] > 1 else "")


def format_symptoms(result: Mapping[str, Any]) -> list[str]:
    """Return a line for each status that a symptom has in the result of `Run.explain`."""
    groups = {
        "Seen": [f"{row['symptom']} ({_describe_location(row)})" for row in result["seen"]],
        "You said": [("" if row["present"] else "no ") + row["symptom"] for row in result["stated"]],
        "Typical, but not found": [row["symptom"] for row in result["not_seen"] if row["status"] == "not_observed"],
        "Typical, but not checked": [row["symptom"] for row in result["not_seen"] if row["status"] == "expected"],
    }
    return [f"{title}: {'; '.join(names)}" for title, names in groups.items() if names]


def format_explanation(result: Mapping[str, Any]) -> str:
    """Format the result of `Run.explain`."""
    lines = format_answer(result)
    lines[0] = f"{result['image']}: {lines[0]}"
    if result["unknown"]:
        has_regions = bool(result.get("regions"))
        reason = (
            "has lesions, but fits no trained disease well enough"
            if has_regions
            else "is unlike the training images, or no class is probable enough"
        )
        lines.insert(1, f"The photo {reason}.")
    if result["answer"] == result["label"]:
        lines += filter(None, (row.get("definition") for row in result["diagnosis"]))
    advice_texts = dict.fromkeys(row.get("advice", "").strip() for row in result["diagnosis"])
    lines += [f"Advice: {advice}" for advice in advice_texts if advice]
    for row in result["how_severe"]:
        grade = f": {row['grade']}. {row.get('advice', '')}".rstrip() if "grade" in row else ""
        lines.append(f"Lesions ({row['lesions']:.0f}) cover {row['share']:.1%} of the leaf{grade}")
    if symptom_lines := format_symptoms(result):
        lines += ["", *symptom_lines]
    if result["also_fits"]:
        names = ["{label} ({matches:.0f} of {observed:.0f})".format(**row) for row in result["also_fits"][:3]]
        lines.append(f"The symptoms seen would also fit: {'; '.join(names)}")
    if result["looks_like"]:
        rows = [row | {"prototype": f"{row['number']:.0f} {row['name']}"} for row in result["looks_like"]]
        rows.append({"prototype": "(all else)", "contribution": result["score"] - sum(r["contribution"] for r in rows)})
        columns = ["prototype", "similarity", "weight", "contribution", "source"]
        lines += _format_section(f"It looks like these, for a score of {result['score']:.3f}:", rows, columns)
    if comparison := [row for row in result["why_not"] if row["role"] == "asked"] or result["why_not"]:
        lines += _format_comparison(comparison[0], result)
    if result["look_for"]:
        runner_up = next(row["rival"] for row in result["why_not"] if row["role"] == "runner-up")
        rows = [
            {"look for": row.get("symptom", row["concept"]), "points to": row["pointsTo"]} for row in result["look_for"]
        ]
        lines += _format_section(f"To tell {result['label']} from {runner_up}:", rows)
    return "\n".join(lines)


def _format_comparison(first: Mapping[str, Any], result: Mapping[str, Any]) -> list[str]:
    """Format the row of `rests-on.rq` for the rival that `first`, a row of `why-not.rq`, belongs to."""
    rival, diagnosis = first["rival"], result["label"]
    if rival == diagnosis:
        return ["", f"Why not {diagnosis}? That is the {'diagnosis' if result['answer'] == rival else 'best guess'}."]
    if "total" not in first:
        return [
            "",
            f"Why not {rival}? The photo or what is given rules it out, or it had no training image (see --unseen).",
        ]
    summary = next(row for row in result["rests_on"] if row["role"] == first["role"])
    parts = {
        "regions": "regions with a symptom that was seen",
        "given": "what you said",
        "appearance": "overall appearance",
    }
    title = f"Why not {rival} ({first['rivalProbability']:.1%})? The log odds against it are {first['total']:+.2f}:"
    return ["", title, *(f"{summary[key]:+8.2f}  {name}" for key, name in parts.items() if summary[key])]
