"""Predictions with their provenance (PROV-O), and the target table, as RDF."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import pyoxigraph as ox

from kg.rdf.namespaces import OL, PREFIXES, PROV, TYPE, XSD
from kg.rdf.terms import build_triples, create_image_node, create_node, get_objects
from kg.records import integrity, prototypes
from kg.records.regions import RegionRecord, SymptomRecord, format_regions, format_symptom
from kg.records.turtle import CONCEPT_PREFIX, format_iri, format_iris, format_literal, format_statement

VERSION = integrity.VERSION
TARGETS = OL + "targets"
_SNAPSHOT_PREFIX = "urn:ontoleaf:edited-ontology:"
_PREFIXES = {name: PREFIXES[name] for name in ("ol", "oa", "prov", "rdf", "rdfs", "xsd", "dcterms")}
_PREFIXES["concept"] = CONCEPT_PREFIX
_DETAIL_PREDICATES = {
    **{key: f"ol:{key}" for key in ("stage", "score", "lesions", "advice", "coverage")},
    "severity": "ol:lesionShare",
    "grade": "ol:gradeName",
}


class Finding(NamedTuple):
    """The output for one variable. `concepts` has the IRI and the name of each concept that shares it."""

    concepts: tuple[tuple[str, str], ...]
    probability: float
    decoded: bool


class Part(NamedTuple):
    """One additive term of the log odds of a diagnosis over a rival."""

    kind: str
    finding: int | None  # a key of the prediction's findings
    log_odds: float
    region: int | None = None  # an index into the prediction's regions


class Comparison(NamedTuple):
    """A rival of the diagnosis, with the terms of the log odds against it."""

    role: str  # "runner-up", or "asked"
    classes: tuple[str, ...]
    name: str
    probability: float
    parts: tuple[Part, ...]  # empty if the rival does not compete


@dataclass(frozen=True)
class Record:
    """One prediction as it is stored. `digest` is the SHA-256 hash of the file `image`."""

    image: str
    digest: str
    classes: tuple[str, ...]
    name: str
    probability: float
    unknown: bool
    answer: str
    given: str
    findings: dict[int, Finding]
    comparisons: tuple[Comparison, ...]
    answer_classes: tuple[str, ...] = ()  # `classes`, one broader class, or none
    captured: datetime | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # the fields that only some models output
    regions: tuple[RegionRecord, ...] | None = None  # None if the model locates no regions
    symptoms: tuple[SymptomRecord, ...] = ()
    iri: str = field(default_factory=lambda: uuid.uuid4().urn)


@lru_cache(maxsize=20_000)
def compute_concept_iri(prop: str, concept: str) -> str:
    """Return the IRI of a concept, which is the same in every bundle."""
    return CONCEPT_PREFIX + "c" + hashlib.sha256(f"{prop} {concept}".encode()).hexdigest()[:16]


def _create_timestamp(moment: datetime) -> ox.Literal:
    return ox.Literal(moment.isoformat(), datatype=create_node(XSD + "dateTime"))


def to_turtle(records: Iterable[Record], run_id: str, bundle_digest: str, snapshot_id: str | None = None) -> bytes:
    """Serialize `records` as one prov:Activity.

    `snapshot_id` names the run's copy of the ontology, if an edited one was used.
    """
    activity, model, theory = map(ox.NamedNode, (uuid.uuid4().urn, f"urn:uuid:{run_id}", f"urn:sha256:{bundle_digest}"))
    now = _create_timestamp(datetime.now(UTC))
    triples = [
        *build_triples(activity, "prov_Activity", formatVersion=VERSION, prov_endedAtTime=now),
        *build_triples(activity, None, prov_wasAssociatedWith=model, prov_used=theory),
        *build_triples(activity, None, prov_used=snapshot_id and ox.NamedNode(_SNAPSHOT_PREFIX + snapshot_id)),
        *build_triples(model, "Run", a=create_node(PROV + "SoftwareAgent")),
    ]
    statements, names, activity_term, now_term = list[str](), dict[str, str](), str(activity), str(now)
    for record in records:
        statements += _format_prediction(record, activity_term, now_term)
        for finding in record.findings.values():
            names.update(finding.concepts)
        names.update([symptom.node for symptom in record.symptoms])
    statements += [f"{format_iri(iri)} rdfs:label {format_literal(name)} .\n" for iri, name in names.items() if name]
    header, _, end_marker = integrity.serialize_graph(triples, _PREFIXES).rpartition(b"\n#")
    return b"".join([header, b"\n", "".join(statements).encode(), b"#", end_marker])


def _format_prediction(record: Record, activity: str, now: str) -> Iterator[str]:
    """Yield the Turtle statements of `record`. `activity` and `now` are Turtle terms."""
    image_node, prefix, details = create_image_node(record.digest), f"_:b{record.iri[-12:]}", record.details
    image = str(image_node)
    findings = {key: f"{prefix}f{key}" for key in record.findings}
    comparisons = [f"{prefix}c{index}" for index in range(len(record.comparisons))]
    regions = [f"{prefix}r{index}" for index in range(len(record.regions or ()))]
    symptoms = [f"{prefix}s{index}" for index in range(len(record.symptoms))]
    captured = str(_create_timestamp(record.captured)) if record.captured else ""
    yield format_statement(
        image, [("a", "ol:Image , prov:Entity"), ("ol:path", format_literal(record.image)), ("ol:capturedAt", captured)]
    )
    yield f"{activity} prov:used {image} .\n"
    pairs = [
        ("a", "ol:Prediction , prov:Entity"),
        ("prov:wasDerivedFrom", image),
        ("prov:wasGeneratedBy", activity),
        ("prov:generatedAtTime", now),
        ("rdfs:label", format_literal(record.name)),
        ("ol:diagnosis", format_iris(record.classes)),
        ("ol:probability", format_literal(record.probability)),
        ("ol:unknown", format_literal(record.unknown)),
        ("ol:answer", format_literal(record.answer)),
        ("ol:answerClass", format_iris(record.answer_classes)),
        ("ol:given", format_literal(record.given)),
        ("ol:finding", " , ".join(findings.values())),
        ("ol:comparison", " , ".join(comparisons)),
        ("ol:region", " , ".join(regions)),
        ("ol:symptom", " , ".join(symptoms)),
        *[(predicate, format_literal(details.get(key))) for key, predicate in _DETAIL_PREDICATES.items()],
        ("ol:predictionSet", format_literal("\n".join(details.get("prediction_set", ())))),
        ("ol:grade", format_iri(iri) if (iri := details.get("grade_class")) else ""),
    ]
    yield format_statement(f"<{record.iri}>", pairs)
    if rows := details.get("prototypes"):
        yield from map("{} .\n".format, prototypes.build_firing_triples(ox.NamedNode(record.iri), image_node, rows))
    yield from format_regions(regions, image, record.regions or (), record.symptoms)
    for node, symptom in zip(symptoms, record.symptoms, strict=True):
        yield format_symptom(node, symptom, regions)
    for key, (concepts, probability, decoded) in record.findings.items():
        yield (
            f"{findings[key]} {_format_concepts(concepts)} ;\n\tol:probability {format_literal(probability)} ;\n"
            f"\tol:decoded {'true' if decoded else 'false'} .\n"
        )
    for node, comparison in zip(comparisons, record.comparisons, strict=True):
        yield from _format_comparison(node, comparison, findings, regions)


@lru_cache(maxsize=20_000)
def _format_concepts(concepts: tuple[tuple[str, str], ...]) -> str:
    first, *others = (iri for iri, _ in concepts)
    return f"ol:about {format_iri(first)}" + (f" ;\n\tol:alsoAbout {format_iris(others)}" if others else "")


def _format_comparison(
    subject: str, comparison: Comparison, findings: Mapping[int, str], regions: Sequence[str]
) -> Iterator[str]:
    nodes = [f"{subject}p{index}" for index in range(len(comparison.parts))]
    pairs = [
        ("ol:role", format_literal(comparison.role)),
        ("ol:rival", format_iris(comparison.classes)),
        ("rdfs:label", format_literal(comparison.name)),
        ("ol:probability", format_literal(comparison.probability)),
        ("ol:logOdds", format_literal(sum([part.log_odds for part in comparison.parts]) if nodes else None)),
        ("ol:part", " , ".join(nodes)),
    ]
    yield format_statement(subject, pairs)
    for node, (kind, finding, log_odds, region) in zip(nodes, comparison.parts, strict=True):
        basis = "" if finding is None else f" ;\n\tol:restsOn {findings[finding]}"
        location = "" if region is None else f" ;\n\tol:inRegion {regions[region]}"
        yield f'{node} ol:kind "{kind}"{basis} ;\n\tol:logOdds {format_literal(log_odds)}{location} .\n'


def load_predictions(store: ox.Store, turtle: bytes, name: str) -> list[Any]:
    """Add predictions unless `store` has them, and return their activities. Raises InputError for a damaged file."""
    remedy = "Restore it from a backup, or delete it and predict its images again."
    return integrity.load_graph(store, turtle, name, remedy)


def get_prediction_classes(store: ox.Store, prediction: str) -> set[str]:
    """Return the label IRIs of a stored prediction's diagnosis and rivals."""
    comparisons = get_objects(store, create_node(prediction), OL + "comparison")
    rivals = [rival for comparison in comparisons for rival in get_objects(store, comparison, OL + "rival")]
    return {label.value for label in (*get_objects(store, create_node(prediction), OL + "diagnosis"), *rivals)}


def get_prediction_set(store: ox.Store, prediction: str) -> dict[str, Any]:
    """Return the fields `prediction_set` and `coverage` of a stored prediction, if it has them."""
    names, rates = (get_objects(store, create_node(prediction), OL + name) for name in ("predictionSet", "coverage"))
    return {"prediction_set": names[0].value.split("\n"), "coverage": float(rates[0].value)} if names and rates else {}


def get_observed_concepts(store: ox.Store, prediction: str) -> set[str]:
    """Return the ol:Concept IRIs of a stored prediction's observed symptoms."""
    entries = get_objects(store, create_node(prediction), OL + "symptom")
    observed = [entry for entry in entries if ox.Literal("observed") in get_objects(store, entry, OL + "status")]
    return {concept.value for entry in observed for concept in get_objects(store, entry, OL + "about")}


def get_snapshot_id(store: ox.Store, activity: Any) -> str | None:
    """Return the `snapshot_id` that was passed to `to_turtle` for `activity`."""
    used = (entity.value for entity in get_objects(store, activity, PROV + "used"))
    return next((iri.removeprefix(_SNAPSHOT_PREFIX) for iri in used if iri.startswith(_SNAPSHOT_PREFIX)), None)


def has_used_bundle(store: ox.Store, activity: Any, digest: str) -> bool:
    """Whether `activity` used the bundle with this `digest`."""
    return ox.Quad(activity, create_node(PROV + "used"), create_node(f"urn:sha256:{digest}")) in store


def extract_prediction(store: ox.Store, prediction: str) -> Iterator[ox.Quad]:
    """Yield the triples of `prediction`, its blank nodes, its image and its activity."""
    followed = {create_node(PROV + "wasDerivedFrom"), create_node(PROV + "wasGeneratedBy")}
    pending: list[Any] = [create_node(prediction)]
    visited = set(pending)
    while pending:
        for quad in store.quads_for_pattern(pending.pop(), None, None, ox.DefaultGraph()):
            yield quad
            if (isinstance(quad.object, ox.BlankNode) or quad.predicate in followed) and quad.object not in visited:
                visited.add(quad.object)
                pending.append(quad.object)


def add_description(store: ox.Store, iri: str, kind: str, /, **values: Any) -> None:
    """Describe a label or a concept, as `build_triples` does. Properties that `iri` already has are not changed."""
    triples = list(build_triples(create_node(iri), kind, **values))
    existing = {quad.predicate for quad in store.quads_for_pattern(create_node(iri), None, None, ox.DefaultGraph())}
    store.extend(
        ox.Quad(*triple)
        for triple in triples
        if triple.predicate not in existing or triple.predicate == create_node(TYPE)
    )


def add_cells(store: ox.Store, cells: Iterable[tuple[str, str, str]]) -> None:
    """Add (label IRI, core property, concept IRI) triples to the graph `ol:targets`, which plain queries do not see."""
    text = "".join(f"<{label}> <{OL}{relation}> <{concept}>.\n" for label, relation, concept in cells)
    store.bulk_load(text, ox.RdfFormat.N_TRIPLES, to_graph=create_node(TARGETS), lenient=True)
