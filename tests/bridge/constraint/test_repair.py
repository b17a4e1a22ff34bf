"""A theory that is too large to compile exactly still trains, and its decoded outputs satisfy it."""

import random

import numpy as np
import pytest
import torch
from pysat.solvers import Minisat22

import bridge
import ontoleaf
from bridge.bundle import Bundle
from bridge.constraint import decisions
from bridge.theory.types import OPEN, Concept, Label
from tests import contract
from tests.helpers import COLOURS, TINY, write_file, write_photos


def satisfies_theory(bundle, assignment):
    true = {variable if value else -variable for variable, value in enumerate(assignment.tolist(), 1)}
    return all(true.intersection(clause) for _, clauses in bundle.iterate_clauses() for clause in clauses)


@pytest.mark.parametrize("seed", range(30))
def test_relaxed_decoding_satisfies_random_rules_and_evidence(seed, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_PART_STEPS", 0)
    generator, count = random.Random(seed), 14
    variables = range(3, count + 3)
    rules = [tuple(v * generator.choice([1, -1]) for v in generator.sample(variables, 3)) for _ in range(30)]
    concepts = tuple(Concept("p", f"c{v}", v - 1, "p", f"c{v}") for v in variables)
    bundle = Bundle((Label("a", "a"), Label("b", "b")), concepts, np.full((2, count), OPEN, np.uint8), tuple(rules))
    constraint = bundle.constraint()
    torch.manual_seed(seed)
    logits, evidence = 3 * torch.randn(20, count + 2), torch.randint(-1, 2, (20, count + 2))
    evidence[:, :2], evidence[:10, 2:], evidence[:, 8:] = 0, 0, 0
    assert not constraint.is_exact
    with Minisat22(bootstrap_with=rules) as solver:
        for assignment, known in zip(constraint.decode(logits, evidence), evidence, strict=True):
            if solver.solve([v * sign for v, sign in enumerate(known.tolist(), 1) if sign]):
                assert satisfies_theory(bundle, assignment) and ((2 * assignment - 1) * known >= 0).all()
            else:
                assert (assignment == -1).all()


def test_relaxed_theory_with_nested_restrictions_trains_and_exports(tmp_path):
    generator, groups = random.Random(0), ("Sign", "Colour", "Part")
    lines = ["Prefix: : <https://example.org/t#>", "Ontology: <https://example.org/t>", "Class: :Disease"]
    lines += [f"ObjectProperty: :has{name}" for name in ("Finding", *groups)]
    lines += [f"Class: :{group}{index}" for group in groups for index in range(12)]
    lines.append("Class: :Healthy SubClassOf: :Disease")
    for name in ["Scab", "Rust", "Blight", *(f"Disease{index}" for index in range(13))]:
        parts = [[f"(:has{group} some :{group}{generator.randrange(12)})" for group in groups] for _ in range(8)]
        findings = ", ".join(f":hasFinding some ({' and '.join(part)})" for part in parts)
        lines.append(f"Class: :{name} SubClassOf: :Disease, {findings}")
    bundle = bridge.compile(write_file(tmp_path / "nested.omn", "\n".join(lines)), root="Disease")
    data = write_photos(tmp_path / "data", COLOURS, 8)
    run = ontoleaf.train(data, ontology=bundle, out=tmp_path / "run", model="probe", **TINY)
    assert run.metrics["validation"]["accuracy"] == 1
    criterion = run.predictor.model.head.cpu()
    torch.manual_seed(0)
    assignments = criterion.diagnose(3 * torch.randn(8, bundle.num_variables), ["Healthy"] * 8).assignment
    assert not criterion.constraint.is_exact and assignments.sum(1).min() > 10
    assert all(satisfies_theory(bundle, assignment) for assignment in assignments)
    contract.check_onnx_parity(run, sorted(data.glob("*/0.png")), tmp_path)
