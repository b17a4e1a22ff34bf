"""`demo`: training, evaluation and explanation on synthetic leaves."""

from collections.abc import Mapping
from pathlib import Path
from statistics import mode
from typing import Any

from bridge.bundle import compile_source
from kg.ontology import Ontology
from kg.rdf.namespaces import get_local_name
from neural.config import DEFAULT_MODEL
from neural.runtime.progress import log
from ontoleaf.workflows import synthetic_data
from ontoleaf.workflows.outputs import claim_output_directory
from ontoleaf.workflows.training_job import TrainingJob

_NOTICE = "`ontoleaf demo` generated these leaves from an ontology's symptoms. None is a photograph."
_IMAGE_COUNTS = {"train": 16, "val": 5, "test": 5}


def demo(out: str | Path = "demo", *, config: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Generate synthetic leaves for one crop, then train, evaluate and explain. A second call reuses the run.

    Args:
        out: The output directory.
        config: Training settings.

    Returns:
        `run` (the run's directory), `evaluation` and `explanation`.

    Raises:
        InputError: If `out` contains anything but an earlier demo.
    """
    claim_output_directory("demo", Path(out, "SYNTHETIC.txt"), _NOTICE)
    ontology, data = Ontology("plantvillage"), Path(out, "leaves")
    appearances = synthetic_data.query_appearances(ontology)
    crop = mode(appearance.crop for appearance in appearances.values())
    appearances = {iri: appearance for iri, appearance in appearances.items() if appearance.crop == crop}
    log.info(f"Generating synthetic leaves of {len(appearances)} labels in {data}")
    for iri, appearance in appearances.items():
        for split, count in _IMAGE_COUNTS.items():
            for index in range(count):
                path = data / split / get_local_name(iri) / f"synthetic-{index}.png"
                synthetic_data.draw_leaf(appearance, path, f"{iri} {split} {index}")
    settings = dict(config or {})
    if settings.get("model", DEFAULT_MODEL) == DEFAULT_MODEL:
        settings.setdefault("tuned_blocks", 0)  # trying to fine-tune would take minutes
    run = TrainingJob(data, compile_source(ontology), None, None, settings).train(Path(out, "run"), reuse=True)
    example = max(appearances, key=lambda iri: len(appearances[iri].symptoms))
    explanation = run.explain(data / "test" / get_local_name(example) / "synthetic-0.png")
    return {"run": str(run.folder), "evaluation": run.evaluate(data), "explanation": explanation}
