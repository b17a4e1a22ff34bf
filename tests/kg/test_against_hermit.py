"""Differential tests: entailed cells agree with HermiT, and no cell that it entails is assumed false."""

import random
from collections import Counter
from unittest import mock

import numpy as np
import pyoxigraph as ox
import pytest

from benchmarks import owl
from bridge.bundle import compile_source
from bridge.theory.types import ASSUMED
from kg import InputError
from kg.ontology import Ontology
from kg.owl.expressions import Expr, create_class
from kg.rdf.namespaces import OWL, get_local_name
from kg.reasoning import hermit, translation
from tests.helpers import ORCHARD, get_dataset_path, needs_java, write_file, write_turtle

pytestmark = [needs_java, pytest.mark.filterwarnings("ignore::kg.ontology.MissingImportWarning")]
NOTHING = OWL + "Nothing"
SAMPLED_CELL_COUNT = 1500  # benchmarks.compiling compares whole tables


def compare_entailed_cells(source, root=None, cells=SAMPLED_CELL_COUNT):
    """Return the compiler's and HermiT's entailed cells, on a random sample of the table."""
    compiled, rng = compile_source(source, root=root), random.Random(0)
    compiler = compiled.compiler
    rows = rng.sample(range(len(compiler.labels)), min(38, len(compiler.labels)))
    columns = rng.sample(range(len(compiler.keys)), min(cells // len(rows), len(compiler.keys)))
    labels = [compiler.labels[row] for row in rows]
    extra = owl.format_cell_queries(labels, [compiler.keys[column].to_expression() for column in columns])
    superclasses = hermit.classify_ontology(
        [*compiler.ontology.asserted, *ox.parse(extra, ox.RdfFormat.TURTLE, lenient=True)]
    )
    return owl.collect_entailed_cells(compiled.bundle.cells[rows][:, columns]), owl.read_entailed_cells(
        labels, len(columns), superclasses
    )


@pytest.mark.parametrize(
    "name",
    [
        "plantvillage",
        "plantdoc",
        "date-palm",
        "date-palm-3",
        "red-palm-weevil",
        "dubas",
        "wheat",
        "chilli",
        "coffee",
        "apple-mixed",
    ],
)
def test_shipped_ontology_has_the_same_entailed_cells(name):
    actual, expected = compare_entailed_cells(name)
    assert actual and actual == expected


def test_ontology_with_many_closures_has_the_same_entailed_cells(tmp_path):
    actual, expected = compare_entailed_cells(
        write_file(tmp_path / "generated.ttl", owl.generate_ontology(60, 150)), "Disease"
    )
    assert actual and actual == expected


def test_orchard_has_the_same_entailed_cells():
    actual, expected = compare_entailed_cells(ORCHARD, "Condition")
    assert actual and actual == expected


@pytest.mark.parametrize(
    ("path", "root"),
    [
        ("tomato-dco/*.owl", "TomatoDisease"),
        ("treato/*.owl", "RiceDisease"),
        ("pizza/pizza.owl", "NamedPizza"),
        ("pdo/*.obo", "plant disease"),
        ("potato-k4zed/*.ttl", "PotatoDisease"),
    ],
)
def test_third_party_cells_are_sound_and_nearly_complete(path, root):
    actual, expected = compare_entailed_cells(next(get_dataset_path("ontologies").glob(path)), root)
    assert actual and actual <= expected
    assert len(actual) >= 0.99 * len(expected)


def create_random_ontology(seed):
    """Return Turtle with names unique to `seed`, so that several ontologies share one HermiT call."""
    rng = random.Random(seed)
    classes, roles, size = [f":C{seed}_{i}" for i in range(9)], [f":r{seed}_{i}" for i in range(3)], f":size{seed}"

    def create_expression(depth):
        kinds = ["class"] * 4 + ["some"] * 3 + ["only", "or", "and", "not", "max", "number"]
        kind, role = rng.choice(kinds) if depth else "class", rng.choice(roles)
        if kind == "number":
            facet = f"[ xsd:{rng.choice(['minInclusive', 'maxExclusive'])} {rng.randrange(4)} ]"
            return owl.some(size, f"[ a rdfs:Datatype ; owl:onDatatype xsd:integer ; owl:withRestrictions ({facet}) ]")
        if kind in ("class", "max"):
            count = owl.format_restriction(role, "maxCardinality", '"1"^^xsd:nonNegativeInteger')
            return rng.choice(classes) if kind == "class" else count
        if kind in ("or", "and"):
            return (owl.any_of if kind == "or" else owl.all_of)(
                create_expression(depth - 1), create_expression(depth - 1)
            )
        inner = create_expression(depth - 1)
        return owl.complement_of(inner) if kind == "not" else (owl.some if kind == "some" else owl.only)(role, inner)

    lines = [f"{name} a owl:Class ." for name in classes] + [f"{name} a owl:ObjectProperty ." for name in roles]
    lines += [f"{size} a owl:DatatypeProperty , owl:FunctionalProperty ."]
    lines += [f"{rng.choice(classes)} rdfs:subClassOf {create_expression(2)} ." for _ in range(11)]
    lines += [
        f"{name} owl:equivalentClass {owl.all_of(rng.choice(classes), create_expression(2))} ." for name in classes[:2]
    ]
    extras = [
        f"{roles[0]} rdfs:subPropertyOf {roles[1]} .",
        f"{rng.choice(roles)} a owl:FunctionalProperty .",
        f"{rng.choice(roles)} rdfs:domain {rng.choice(classes)} .",
        f"{rng.choice(roles)} rdfs:range {rng.choice(classes)} .",
        f"{classes[2]} owl:disjointUnionOf ( {' '.join(rng.sample(classes[3:], 2))} ) .",
        owl.disjoint(*rng.sample(classes, 3)),
    ]
    return "\n".join(lines + rng.sample(extras, 3)) + "\n"


@pytest.mark.parametrize("first_seed", [0, 15, 30, 45])
def test_random_subsumptions_are_sound_and_nearly_complete(first_seed, tmp_path):
    parts = [create_random_ontology(seed) for seed in range(first_seed, first_seed + 15)]
    superclasses = hermit.classify_ontology(Ontology(write_turtle(tmp_path, "".join(parts))).asserted)
    actual, expected = set(), set()
    for part in parts:
        ontology = Ontology(write_turtle(tmp_path, part))
        reasoner, classes = ontology.reasoner, sorted(ontology.axioms.classes)
        for sub in classes:
            for sup in {*classes, NOTHING} - {sub}:
                counterexample = Expr("and", args=(create_class(sub), Expr("not", args=(create_class(sup),))))
                actual |= {(sub, sup)} if reasoner.find_model([reasoner.get_literal(counterexample)]) is None else set()
                expected |= {(sub, sup)} if {sup, NOTHING} & superclasses.get(sub, set()) else set()
    assert len(actual) > 100 and actual <= expected
    assert len(actual) >= 0.99 * len(expected)


def create_random_sroiq_ontology(seed):
    """Return Turtle with four labels and a random choice of constructs. Its names are unique to `seed`."""
    rng = random.Random(seed)
    classes, roles = [f":C{seed}_{i}" for i in range(6)], [f":r{seed}_{i}" for i in range(4)]
    individuals, size = [f":i{seed}_{i}" for i in range(4)], f":size{seed}"
    features = rng.sample(
        ["inverse", "chain", "count", "data", "individual", "disjunction", "nominal", "unsupported"], rng.randint(1, 3)
    )
    simple_roles = roles[2:]  # OWL 2 DL allows no cardinality on a transitive role or the head of a chain

    def select_role(options=roles):
        role = rng.choice(options)
        return f"[ owl:inverseOf {role} ]" if "inverse" in features and rng.random() < 0.3 else role

    def format_cardinality(role, qualifier):
        kind, count = rng.choice(["min", "min", "max"]), rng.randint(1, 3)
        return owl.format_restriction(
            role, f"{kind}QualifiedCardinality", f'"{count}"^^xsd:nonNegativeInteger ; {qualifier}'
        )

    def create_expression(depth, kinds=("class", "class", "some", "some", "some", "only", "and")):
        kind = rng.choice([*kinds, *features]) if depth else "class"
        if kind == "count":
            return format_cardinality(select_role(simple_roles), f"owl:onClass {rng.choice([*classes, 'owl:Thing'])}")
        if kind == "data":
            # No facets: with overlapping integer intervals, HermiT misses even asserted subclass axioms.
            values = f"[ a rdfs:Datatype ; owl:oneOf ( {' '.join(rng.sample('1234', rng.randint(2, 3)))} ) ]"
            return rng.choice([owl.some(size, values), format_cardinality(size, f"owl:onDataRange {values}")])
        if kind == "unsupported":
            enumeration = f"[ a owl:Class ; owl:oneOf ( {' '.join(rng.sample(individuals, 2))} ) ]"
            return rng.choice([enumeration, owl.format_restriction(rng.choice(simple_roles), "hasSelf", "true")])
        if kind == "disjunction" and rng.random() < 0.3:
            return owl.complement_of(create_expression(depth - 1))
        if kind == "nominal":
            return owl.format_restriction(select_role(), "hasValue", rng.choice(individuals))
        if kind in ("and", "disjunction"):
            return (owl.all_of if kind == "and" else owl.any_of)(*(create_expression(depth - 1) for _ in range(2)))
        if kind in ("some", "only"):
            return (owl.some if kind == "some" else owl.only)(select_role(), create_expression(depth - 1))
        return rng.choice(classes)

    labels = individuals if "individual" in features else [f":L{seed}_{i}" for i in range(4)]
    is_a = "a" if "individual" in features else "rdfs:subClassOf"
    lines = [f"{name} a owl:Class ." for name in {*classes, *labels, f":Root{seed}"} - {*individuals}]
    lines += [f"{name} a owl:ObjectProperty ." for name in roles] + [f"{size} a owl:DatatypeProperty ."]
    lines += [f"{name} a owl:NamedIndividual ." for name in individuals]
    for label in labels:
        existential = owl.some(rng.choice(roles), rng.choice(classes))
        lines.append(f"{label} {is_a} :Root{seed} , {existential} , {create_expression(2)} .")
    lines += [f"{rng.choice(classes)} rdfs:subClassOf {create_expression(2)} ." for _ in range(5)]
    lines += [
        f"{owl.all_of(create_expression(1), create_expression(1))} rdfs:subClassOf {name} ."
        for name in rng.sample(classes, 2)
    ]
    lines += [f"{owl.some(select_role(), rng.choice(classes))} rdfs:subClassOf {rng.choice(classes)} ."]
    lines += [f"{classes[0]} owl:equivalentClass {owl.all_of(rng.choice(classes[1:]), create_expression(1))} ."]
    options = [
        f"{rng.choice(roles[1:])} rdfs:subPropertyOf {roles[0]} .",
        f"{rng.choice(roles[:2])} a owl:TransitiveProperty .",
        f"{rng.choice(simple_roles)} a owl:FunctionalProperty .",
        f"{rng.choice(roles)} rdfs:domain {rng.choice(classes)} .",
        f"{rng.choice(roles)} rdfs:range {rng.choice(classes)} .",
        owl.disjoint(*rng.sample(classes, 2)),
    ]
    lines += rng.sample(options, 2)
    if "inverse" in features:
        characteristic = f"{roles[3]} a owl:{rng.choice(['Symmetric', 'InverseFunctional'])}Property ."
        lines += rng.sample(
            [f"{roles[2]} owl:inverseOf {roles[3]} .", f"{roles[1]} a owl:SymmetricProperty .", characteristic], 1
        )
    if "chain" in features:
        first, second = select_role(roles[1:]), select_role(roles[1:])
        body = rng.choice(
            [f"{first} {second}", f"{roles[0]} {first}", f"{first} {roles[0]}", f"{first} {second} {roles[2]}"]
        )
        lines.append(f"{roles[0]} owl:propertyChainAxiom ( {body} ) .")
    if "unsupported" in features and rng.random() < 0.3:
        lines.append(f"{rng.choice(roles)} a owl:ReflexiveProperty .")
    if "individual" in features:
        lines += [f"{rng.choice(individuals)} {rng.choice(roles)} {rng.choice(individuals)} ." for _ in range(4)]
    return "\n".join(sorted(lines)) + "\n"


ALL_CONCEPTS = """SELECT ?property ?concept {
    { ?concept a owl:Class } UNION { ?concept a owl:Class . ?property a owl:ObjectProperty }
    FILTER(isIRI(?concept)) }"""


def compile_random_ontology(seed, directory, max_rewriting_size):
    """Return the ontology and its compilation, which is None if a label is unsatisfiable."""
    ontology = Ontology(write_turtle(directory, create_random_sroiq_ontology(seed)), root=f"Root{seed}")
    queries = write_file(directory / "queries" / "all.rq", ALL_CONCEPTS).parent
    with mock.patch.object(translation, "MAX_REWRITING_SIZE", max_rewriting_size):
        try:
            return ontology, compile_source(ontology, queries=queries)
        except InputError as error:
            assert "unsatisfiable" in str(error)
            return ontology, None


def compare_random_tables(seed, directory):
    """Count how cells compare with HermiT's, both with inverses and chains rewritten and as in a large ontology."""
    runs = [compile_random_ontology(seed, directory, size) for size in (translation.MAX_REWRITING_SIZE, -1)]
    ontology = runs[0][0]
    labels = list(map(ontology.get_expression, ontology.labels))
    concepts = sorted({key.to_expression() for _, compiled in runs if compiled for key in compiled.compiler.keys})
    queries = ox.parse(owl.format_cell_queries(labels, concepts), ox.RdfFormat.TURTLE, lenient=True)
    try:
        superclasses = hermit.classify_ontology([*ontology.asserted, *queries])
        satisfiable = not any(NOTHING in superclasses[label.name] for label in labels)
    except hermit.InconsistentError:
        satisfiable = False
    outcomes = Counter()
    for ontology, compiled in runs:
        missed = "missed and reported" if ontology.list_unused_axioms() else "missed silently"
        if compiled is None:
            outcomes["unsound" if satisfiable else "agreed"] += 1
        elif not satisfiable:
            outcomes[missed] += 1
        else:
            cells = np.zeros((len(labels), len(concepts)), dtype=np.uint8)
            cells[:, [concepts.index(key.to_expression()) for key in compiled.compiler.keys]] = compiled.bundle.cells
            actual, expected = (
                owl.collect_entailed_cells(cells),
                owl.read_entailed_cells(labels, len(concepts), superclasses),
            )
            outcomes.update("agreed" if cell in expected else "unsound" for cell in actual)
            codes = [cells[row, column] for row, column, value in expected - actual if value and cells[row, column]]
            outcomes.update("assumed false" if code == ASSUMED else missed for code in codes)
    return outcomes


@pytest.mark.parametrize("seed", [0, 4, 7, 9, 16, 23, 40, 63])  # together they use every feature
def test_random_tables_are_sound_and_assume_no_entailed_cell_false(seed, tmp_path):
    outcomes = compare_random_tables(seed, tmp_path)
    assert outcomes["agreed"] and outcomes.keys() <= {"agreed", "missed and reported"}


def test_definitions_with_data_ranges_are_classified_and_add_no_class(tmp_path):
    def define_class(name, *limits):
        ranges = (
            f"[ a rdfs:Datatype ; owl:onDatatype xsd:decimal ; owl:withRestrictions ([ xsd:maxInclusive {limit} ]) ]"
            for limit in limits
        )
        conjuncts = map(owl.some, (":width", ":height"), ranges)
        return f"{name} a owl:Class ; owl:equivalentClass {owl.all_of(*conjuncts)} .\n"

    text = ":width a owl:DatatypeProperty . :height a owl:DatatypeProperty .\n"
    text += define_class(":Small", 1.0, 1.0) + define_class(":Narrow", 2.0, 9.0) + define_class(":Flat", 9.0, 2.0)
    text += ":spot a owl:NamedIndividual ; :width 1.5 ; :height 3.0 ."
    superclasses = hermit.classify_ontology(Ontology(write_turtle(tmp_path, text)).asserted)
    actual = {get_local_name(iri): set(map(get_local_name, iris)) - {"Thing"} for iri, iris in superclasses.items()}
    assert actual.pop("Small") == {"Small", "Narrow", "Flat"} and actual.pop("spot") == {"spot", "Narrow"}
    assert all(parents <= {name} and name in ("Narrow", "Flat", "Thing") for name, parents in actual.items())


def test_class_equivalent_to_thing_is_a_superclass_of_every_class(tmp_path):
    path = write_turtle(
        tmp_path, ":All a owl:Class ; owl:equivalentClass owl:Thing . :B a owl:Class . :A rdfs:subClassOf :B ."
    )
    assert "https://example.org/t#All" in hermit.classify_ontology(Ontology(path).asserted)["https://example.org/t#A"]
