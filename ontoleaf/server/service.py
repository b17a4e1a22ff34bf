"""The server's operations on a run, independent of HTTP."""

import asyncio
import hashlib
import re
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from bridge import InputError
from kg.rdf import sparql
from kg.utils.files import create_output_directory, list_visible_files
from neural.data.images import compute_file_digest, read_photo_size
from neural.data.sources import IMAGE_SUFFIXES
from neural.sample import Sample
from ontoleaf.inference.explanation import ImageExplainer
from ontoleaf.inference.predictor import DecodingOptions
from ontoleaf.inference.severity import SeverityGrader
from ontoleaf.server.edits import OntologyWatcher
from ontoleaf.server.metadata import strip_metadata
from ontoleaf.server.ontology import OntologyBrowser
from ontoleaf.server.retraining import RetrainingManager
from ontoleaf.server.worker import QueryWorker
from ontoleaf.storage import photos
from ontoleaf.storage.listing import Filters, PredictionListing
from ontoleaf.storage.run_directory import UPLOAD_AUX_PREFIX
from ontoleaf.visualization import pictures

_QUERY_KINDS = ("explain", "browse", "alerts", "targets", "constraints", "checks", "models")
_ALERT_PAGE_SIZE, _MAX_NEIGHBOURHOOD_ROWS = 100, 20_000
_LARGE_IMAGE_SIZE = 1600  # pixels on the longer side
_RECENT_RESULT_COUNT = 100
_KEY = re.compile("[0-9a-f]{24}")  # of an upload


class Upload(NamedTuple):
    """An uploaded file, with the name that the client gave it."""

    name: str
    content: bytes


class WorkbenchService:
    """Stores uploads, predicts and explains them, and queries the run through a `QueryWorker`."""

    def __init__(
        self,
        explainer: ImageExplainer,
        grader: SeverityGrader | None,
        alerts: Path | None,
        unseen: bool,
        ontology: Path | None = None,
    ) -> None:
        """Raises InputError if the directory `alerts` has no query, or if the `ontology` to watch is not a file."""
        self.explainer, self.predictor, self.run = explainer, explainer.predictor, explainer.predictor.directory
        self.grader, self.unseen, self.alert_directory = grader, unseen, alerts
        self.worker, self.listing = QueryWorker(self.run.path), PredictionListing(self.run)
        self.ontology, self.watcher = OntologyBrowser(self.run), OntologyWatcher(self.predictor, ontology, unseen)
        self.retraining = RetrainingManager(self.run.path)
        self.load_alerts()
        # One thread runs the network, so that torch allocates its thread pool and its buffers only once.
        self._inference_executor = ThreadPoolExecutor(1)
        self.recent_results: dict[str, dict[str, Any]] = {}  # by IRI, so that their pictures wait for no query

    def close(self) -> None:
        """Stop the query process and any retraining, and cancel queued inference jobs."""
        self.retraining.cancel_job()
        self.worker.close()
        self._inference_executor.shutdown(cancel_futures=True)

    async def run_inference(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function`, which uses the network, in the inference thread."""
        return await asyncio.wrap_future(self._inference_executor.submit(function, *arguments))

    def load_alerts(self) -> list[sparql.Query]:
        """Read the alert queries. They are not cached, so that an edit takes effect immediately."""
        stored = sparql.load_queries("alerts", self.run.find_queries())
        additional = sparql.read_query_files("alerts", self.alert_directory) if self.alert_directory else []
        if self.alert_directory and not additional:
            raise InputError(f"{self.alert_directory} is not a directory with .rq files.")
        return list({query.name: query for query in (*stored, *additional)}.values())

    @cached_property
    def terms(self) -> dict[str, Any]:
        """The result of `OntologyBrowser.describe_terms`. The first access uses the network's thread."""
        job = self._inference_executor.submit(self.predictor.create_postprocessor, DecodingOptions(unseen=self.unseen))
        return self.ontology.describe_terms(job.result().decoder.competing.tolist())

    def describe_run(self) -> dict[str, Any]:
        """Return the model's name, its `terms`, and the text of every query."""
        config = self.predictor.model.config
        queries = [q for kind in _QUERY_KINDS for q in sparql.load_queries(kind, self.run.find_queries())]
        return {
            "name": self.run.path.resolve().name,
            "model": config.model,
            "takes_aux": bool(getattr(config, "bands", None)),
            "watched_ontology": self.watcher.path and self.watcher.path.name,
            **self.terms,
            "queries": {q.name: {"question": q.question, "text": q.text} for q in (*queries, *self.load_alerts())},
        }

    def list_predictions(self, filters: Filters, offset: int = 0, limit: int = 200) -> dict[str, Any]:
        """Return the `total` and a page of `rows` that match `filters`, and each facet's `counts` under the others."""
        return self.listing.list_page(offset, limit, **filters)._asdict() | {
            "counts": self.listing.count_facets(**filters)
        }

    def get_neighbourhood(self, disease: str) -> list[dict[str, Any]]:
        """Return the rows of `neighbourhood.rq`. Raises InputError unless `disease` names one label."""
        label = self.run.bundle.labels[self.run.bundle.bind(disease)]
        query = sparql.load_shipped_query("neighbourhood")
        return self._select_rows(query, 0, _MAX_NEIGHBOURHOOD_ROWS, disease=label.iri)["rows"]

    def run_alerts(self, name: str = "", offset: int = 0) -> list[dict[str, Any]]:
        """Return a page of each alert, or of the one with this `name`. One that fails has an `error`."""
        alerts, queries = [], [query for query in self.load_alerts() if name in ("", query.name)]
        if name and not queries:
            raise InputError(f"There is no alert {name!r}.")
        for query in queries:
            try:
                outcome = self._select_rows(query, offset, _ALERT_PAGE_SIZE)
                if "lesionShare" in query.text:
                    outcome |= self._describe_unmeasured()
            except InputError as error:
                outcome = {"rows": [], "total": 0, "error": str(error)}
            alerts.append({"query": query.name, "question": query.question, **outcome})
        return alerts

    def _describe_unmeasured(self) -> dict[str, str]:
        """Return a `note` for a severity alert, whose empty result could be misread as an absence of damage."""
        unmeasured_count, photo_count = self.listing.count_unmeasured()
        cause = "" if self.grader else " Serve with --severity RUN to measure it."
        note = f"Not checked: {unmeasured_count} of {photo_count} photos have no severity.{cause}"
        return {"note": note} if unmeasured_count else {}

    def _select_rows(self, query: sparql.Query, offset: int, limit: int, **bindings: str) -> dict[str, Any]:
        arguments: dict[str, Any] = {"name": query.name, "text": query.text, "values": bindings}
        return self.worker.execute_query("select_rows", offset=offset, limit=limit, **arguments)

    def predict_upload(
        self, photo: Upload, aux: Upload | None, given: Sequence[str], why_not: str | None
    ) -> dict[str, Any]:
        """Store the files without metadata and call `predict_photo`. If that raises InputError, they are deleted."""
        if aux:
            self.predictor.check_aux_support()
        files = _strip_upload(photo, "") | (_strip_upload(aux, UPLOAD_AUX_PREFIX) if aux else {})
        digests = [(name, hashlib.sha256(content).hexdigest()) for name, content in files.items()]
        key = hashlib.sha256(ascii(digests).encode()).hexdigest()[:24]
        directory = self.run.get_upload_path(key)
        if directory.exists():
            return self.predict_photo(key, given, why_not)
        with create_output_directory(directory) as temporary_path:
            for name, content in files.items():
                (temporary_path / name).parent.mkdir(exist_ok=True)
                (temporary_path / name).write_bytes(content)
        try:
            return self.predict_photo(key, given, why_not)
        except InputError:
            shutil.rmtree(directory)
            raise

    def predict_photo(self, key: str, given: Sequence[str], why_not: str | None) -> dict[str, Any]:
        """Predict and explain the upload `key`, and store the prediction. Raises InputError for invalid input."""
        return self._predict_sample(self.find_upload(key), given, why_not)

    def repeat_prediction(self, prediction: str, given: Sequence[str], why_not: str | None) -> dict[str, Any]:
        """As `predict_photo`, for the photo of the stored `prediction`. Raises InputError if its file is gone."""
        row = self.listing.find_prediction(prediction)
        result = self._predict_sample(self._load_sample(row["digest"], row["image"]), given, why_not)
        return result | {"images": self.listing.list_paths(row["digest"])}

    def _predict_sample(self, sample: Sample, given: Sequence[str], why_not: str | None) -> dict[str, Any]:
        options = DecodingOptions(";".join(given), self.unseen)
        try:
            result, _ = self.explainer.explain_sample(sample, options, why_not, self.grader)
        except InputError as error:
            raise InputError(str(error).replace(str(sample.image), sample.image.name)) from None
        result |= {"given": options.given, "images": [result["image"]]}  # an upload never waits for the listing
        result |= self._describe_input(result, compute_file_digest(sample.image), sample)
        self.recent_results[result["prediction"]] = result
        if len(self.recent_results) > _RECENT_RESULT_COUNT:
            del self.recent_results[next(iter(self.recent_results))]
        return result

    def find_upload(self, key: str) -> Sample:
        """Return the sample of the upload `key`. Raises InputError if there is none."""
        directory = self.run.get_upload_path(key)
        if not _KEY.fullmatch(key) or not directory.is_dir():
            raise InputError("There is no such photo. Upload it again.")
        (photo,) = (path for path in list_visible_files(directory) if path.is_file())
        return Sample(photo, aux=next(directory.glob(f"{UPLOAD_AUX_PREFIX}*"), None))

    def _find_sample(self, digest: str, path: str) -> Sample | None:
        """Return the photo `digest`. The recorded `path` comes first, since an upload has its auxiliary image."""
        return photos.find_photo(self.run, digest, [path]) or photos.find_photo(self.run, digest)

    def _load_sample(self, digest: str, path: str) -> Sample:
        if (sample := self._find_sample(digest, path)) is None:
            raise InputError(f"The photo is no longer at {path}, or has changed. Upload it again.")
        return sample

    def _describe_input(self, result: dict[str, Any], digest: str, sample: Sample | None) -> dict[str, Any]:
        """Return the fields of `ExplainedPrediction` that describe the photo and the statements of `result`."""
        keys = [Path(path).parent.name for path in (result["image"], *result["images"])]
        return {
            "photo": next(
                (key for key in keys if _KEY.fullmatch(key) and self.run.get_upload_path(key).is_dir()), None
            ),
            "digest": digest,
            "size": sample and read_photo_size(sample.image),
            "statements": self.ontology.parse_statements(result.get("given", "")),
        }

    def explain_prediction(self, prediction: str) -> dict[str, Any]:
        """Explain a stored prediction. Raises InputError if the run has none with this IRI."""
        row = self.listing.find_prediction(prediction)
        result = self.worker.execute_query("explain_prediction", prediction=prediction) | {"image": row["image"]}
        return result | self._describe_input(result, row["digest"], self._find_sample(row["digest"], row["image"]))

    def encode_image(self, digest: str, is_large: bool) -> bytes:
        """Return the predicted photo `digest` as a JPEG without metadata. Without its file, that is the thumbnail."""
        if is_large and (sample := photos.find_photo(self.run, digest)):
            return pictures.encode_jpeg(pictures.create_thumbnail(sample, _LARGE_IMAGE_SIZE))
        return photos.load_thumbnail(self.run, digest)

    def draw_pictures(self, explanation: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the `caption`, data `url`, `legend` and `large` of each picture for an `explanation`."""
        sample = self._load_sample(explanation["digest"], explanation["image"])
        panels = self.explainer.draw_evidence(sample, explanation, self.grader)
        return [
            {
                "caption": panel.caption,
                "url": pictures.encode_data_url(panel.image),
                "legend": [entry._asdict() for entry in panel.legend],
                "large": panel.is_large,
            }
            for panel in panels
        ]


def _strip_upload(upload: Upload, prefix: str) -> dict[str, bytes]:
    """Return the upload without metadata, keyed by `prefix` and its file name. The original never enters the run."""
    with TemporaryDirectory() as directory:
        path = Path(directory, sanitize_file_name(upload.name))
        path.write_bytes(upload.content)
        try:
            name, content = strip_metadata(path)
        except InputError as error:
            raise InputError(str(error).replace(str(path), path.name)) from None
    return {prefix + name: content}


def sanitize_file_name(name: str) -> str:
    """Return a base name that is valid on every file system and has an image suffix."""
    portable = re.sub(r'[\x00-\x1f<>:"|?*\ud800-\udfff]', "_", name.replace("\\", "/"))
    base = Path(portable.rpartition("/")[2].lstrip(". "))
    stem, suffix = (base.stem, base.suffix) if base.suffix.lower() in IMAGE_SUFFIXES else (base.name, ".jpg")
    return (stem.encode()[:180].decode(errors="ignore") or "photo") + suffix
