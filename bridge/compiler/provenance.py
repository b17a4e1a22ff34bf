"""The axioms or the query behind one cell of the table."""

from dataclasses import dataclass
from pathlib import Path

from bridge.compiler.compiler import Compiler
from bridge.compiler.signals import ConceptKey
from bridge.compiler.source import create_compiler, is_bundle
from bridge.theory.theory import Theory
from bridge.theory.types import CELL_MEANINGS
from kg import Source
from kg.ontology import Ontology
from kg.owl.expressions import Axiom, Expr, iterate_subexpressions, negate
from kg.utils.errors import InputError
from kg.utils.graphs import find_reachable

_OPEN_REASONS = {
    "optional": "It is marked optional.",
    "alternative": "It is one of several alternatives that the label's axioms allow.",
    "refinement": "The label states something more general, and doesn't say which kind.",
    "unmentioned": "The label says nothing at all about this property.",
    "unused": "It may follow from axioms that reasoning leaves out, wholly or in part.",
}


@dataclass(frozen=True)
class Cell:
    """The value of one cell of the target table, and its provenance."""

    label: str
    concept: str
    value: str
    basis: str
    reason: str
    axioms: tuple[str, ...]  # in Manchester syntax; a fact that a query states is followed by the query's name
    chosen_by: tuple[str, ...]  # the queries that make this concept a target

    def __str__(self) -> str:
        title = f"{self.label}, {self.concept}: {self.value}" + (f" ({self.basis})" if self.basis else "")
        lines = [title, self.reason, *(f"  {axiom}" for axiom in self.axioms)]
        return "\n".join([*lines, f"The concept is a target because of {', '.join(self.chosen_by)}."])


def why(
    ontology: Source,
    label: str,
    concept: str,
    *,
    root: str | None = None,
    queries: str | Path | None = None,
    world: str = "closed",
) -> Cell:
    """Return the provenance of the cell that `label` and `concept` name. See `bridge.compile` for the options.

    Raises InputError if they don't name exactly one cell, or if `ontology` is a compiled bundle.
    """
    if world not in ("closed", "open"):
        raise InputError(f"world must be 'closed' or 'open', not {world!r}.")
    if is_bundle(ontology):
        raise InputError("A bundle has no axioms: give the ontology that it was compiled from.")
    loaded = ontology if isinstance(ontology, Ontology) else Ontology(ontology, root=root)
    compiler = create_compiler(loaded, queries, closed=world == "closed")
    bundle, row, column, code = _compute_cell(compiler, label, concept)
    subject, key = compiler.labels[row], compiler.keys[column]
    value, basis = CELL_MEANINGS[code]
    expr = key.to_expression()
    counterexample = Expr("and", args=(subject, negate(expr) if value == "true" else expr))
    if basis == "entailed":
        reason, axioms = "It follows from these axioms:", compiler.ontology.explain_unsatisfiability(counterexample)
    elif basis == "query":
        reason = "It follows from what a query states:"
        axioms = compiler.explain_conflict(subject, counterexample, compiler.signals.stated)
    else:
        axioms = _list_label_axioms(compiler, subject, key)
        if basis == "assumed":
            true_count = compiler.count_true_cells(key)
            reason = f"Nothing rules it out, but the label doesn't list it (other labels that do: {true_count})."
        else:
            reason = _explain_open_cell(compiler, subject, key)
        if reason == _OPEN_REASONS["unused"] and (gap := compiler.gap_analyzer.find_gap(subject.name)):
            axioms = compiler.ontology.format_unused_axioms(gap.unread, gap.partly_used)
        elif axioms:
            reason += " The label's axioms on this:"
    name, query_names = bundle.labels[row].name, tuple(sorted(compiler.signals.selected[key]))
    return Cell(name, str(bundle.concepts[column]), value, basis, reason, tuple(axioms), query_names)


def _compute_cell(compiler: Compiler, label: str, concept: str) -> tuple[Theory, int, int, int]:
    """Return a theory with the names, and the row index, column index and code of the cell that the texts name.

    Of a large table only one row is computed, unless a text can be bound only with the whole table.
    """
    if compiler.reasoner.clauses.is_large:
        vocabulary = compiler.build_vocabulary()
        binder = vocabulary.binder
        names = binder.parse_names(label)
        if len(names) == 1 and names[0][1] > 0 and not binder.find_columns(names[0][0]):
            row = binder.resolve_variable(names[0][0])
            if len(binder.find_columns(concept)) <= 1:  # several may turn out to share a variable
                column = binder.resolve_column(concept)
                return vocabulary, row, column, compiler.compute_row(compiler.labels[row])[column]
    theory = compiler.build_theory()
    row, column = theory.bind(label), theory.binder.resolve_column(concept)
    return theory, row, column, theory.cells[row, column]


def _explain_open_cell(compiler: Compiler, label: Expr, key: ConceptKey) -> str:
    if not compiler.closed:
        return "No axiom decides it, and in an open world nothing is assumed."
    owners = find_reachable(compiler.ontology.hierarchy.parents, [label.name])
    for (owner, optional), query in compiler.signals.optional.items():
        if optional == key and owner.name in owners:
            return f"It is marked optional, by {query}."
    reasons = compiler.find_open_variables(label).items()
    messages = (_OPEN_REASONS[reason] for reason, variables in reasons if compiler.variables[key] in variables)
    return next(messages, "It follows from another concept that is open for this label.")


def _list_label_axioms(compiler: Compiler, label: Expr, key: ConceptKey) -> list[str]:
    """Return the axioms of `label` and its ancestors on the concept's property, or its superclasses if it has none."""
    ontology, role = compiler.ontology, key.via or key.property
    subjects = find_reachable(ontology.hierarchy.parents, [label.name]) if role else {label.name}

    def is_relevant(expr: Expr) -> bool:
        if not role:
            return expr.kind in ("class", "and", "or")
        properties = (node.name for node in iterate_subexpressions(expr) if node.args)
        return any(role in compiler.reasoner.roles.get_super_roles(name) for name in properties)

    def select_relevant(axioms: list[Axiom]) -> list[Axiom]:
        facts = (a for a in axioms if a.kind in ("SubClassOf", "EquivalentTo") and not a.args[0].args)
        return [a for a in facts if a.args[0].name in subjects and is_relevant(a.args[1])]

    stated = select_relevant(sorted(compiler.signals.stated))
    texts = zip(ontology.format_axioms(stated), stated, strict=True)
    queried = [f"{text}  [{compiler.signals.stated[axiom]}]" for text, axiom in texts]
    return ontology.format_axioms(select_relevant(ontology.axioms.logical)) + queried
