"""Explanations of new images: the prediction, the rows of the explanation queries, and evidence pictures."""

import io
from collections import deque
from collections.abc import Mapping
from typing import Any

import pyoxigraph as ox
from PIL import Image

from bridge import InputError
from bridge.bundle import CompilationResult
from neural.data import images
from neural.data.pixels import Array
from neural.inference.runner import HeatMapFunction
from neural.models.base import Output
from neural.regions.results import Grounding
from neural.sample import Sample
from ontoleaf.inference.prediction import Prediction, PredictionBuilder
from ontoleaf.inference.predictor import DecodingOptions, Predictor
from ontoleaf.inference.severity import SeverityGrader, draw_mask
from ontoleaf.storage import graphs
from ontoleaf.visualization import pictures
from ontoleaf.visualization.regions import draw_region_panels

_MAX_HEAT_MAPS = 6
_MAX_RECENT_PREDICTIONS = 8


class ImageExplainer:
    """Explains images one at a time. Each is decoded once, and passes through each network once."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._store: graphs.ExplanationStore | None = None
        self._recent: deque[Prediction] = deque(maxlen=_MAX_RECENT_PREDICTIONS)  # their regions can be drawn later
        self._last_output: tuple[str, Output] | None = None  # with its photo's digest

    def load_store(self, edited: CompilationResult | None = None) -> graphs.ExplanationStore:
        """Return a new store for the `edited` ontology, or the cached one for the run's ontology."""
        directory = self.predictor.directory
        if edited:
            store = edited.compiler.ontology.inference.store if edited.compiler else ox.Store()
            return graphs.ExplanationStore(store, edited.bundle, directory)
        if self._store is None or self._store.is_full:
            self._store = graphs.ExplanationStore.load(directory, directory)
        return self._store

    def explain_sample(
        self,
        sample: Sample,
        options: DecodingOptions,
        why_not: str | None,
        grader: SeverityGrader | None,
        draw: bool = False,
    ) -> tuple[dict[str, Any], list[pictures.Panel]]:
        """Predict, store and explain. Returns the result and, if `draw` is set, the photo and its evidence pictures."""
        predictor, runner = self.predictor, self.predictor.runner
        builder = PredictionBuilder(predictor.create_postprocessor(options), runner, options.given, why_not, grader)
        ((sample,),) = predictor.decode_samples([sample])
        is_traced = draw and not runner.interpreter.locates_regions
        output, compute_heat_maps = runner.trace(sample) if is_traced else (self._compute_output(sample), None)
        (prediction,) = builder.build_predictions([sample], output)
        predictor.save_thumbnails([sample])
        turtle = predictor.store_predictions([prediction], options.edited)
        result = prediction.to_dict() | self.load_store(options.edited).explain_record(prediction, turtle)
        if prediction.grounding:
            self._recent.append(prediction)
            if draw:
                return result, self._draw_regions(sample, result, prediction.grounding, prediction.mask)
        if compute_heat_maps is None:
            return result, []
        panels = self._draw_panels(sample, result, output, compute_heat_maps, prediction.mask)
        return result, [pictures.Panel("the photo", pictures.create_thumbnail(sample)), *panels]

    def _compute_output(self, sample: Sample) -> Output:
        """Run the network, unless it has just seen this photo: new evidence changes only the decoding."""
        if sample.aux:
            return self.predictor.runner.predict([sample])
        if self._last_output is None or self._last_output[0] != sample.digest:
            self._last_output = sample.digest, self.predictor.runner.predict([sample])
        return self._last_output[1]

    def draw_evidence(
        self, sample: Sample, result: Mapping[str, Any], grader: SeverityGrader | None
    ) -> list[pictures.Panel]:
        """Return the evidence pictures for an earlier `result` on `sample`. Recent regions need no forward pass."""
        runner = self.predictor.runner
        ((sample,),) = self.predictor.decode_samples([sample])
        for prediction in self._recent:
            if prediction.iri == result["prediction"] and prediction.grounding:
                return self._draw_regions(sample, result, prediction.grounding, prediction.mask)
        if not runner.interpreter.locates_regions:
            output, compute_heat_maps = runner.trace(sample)
            mask = grader.compute_masks([sample], runner, output)[0] if grader else None
            return self._draw_panels(sample, result, output, compute_heat_maps, mask)
        output = runner.predict([sample])
        extras = {key: value[0] for key, value in output.extras.items()}
        diagnosis = self._find_trained_diagnosis(result, output)
        is_novel = bool(self.predictor.create_postprocessor()(output).novelty > self.predictor.calibration.threshold)
        grounding = runner.interpreter.ground_prediction(sample, extras, runner.model.head.bundle, diagnosis, is_novel)
        assert grounding is not None
        mask = grader.compute_masks([sample], runner, output)[0] if grader and grader.runner is not runner else None
        return self._draw_regions(sample, result, grounding, mask)

    def draw_picture(
        self, sample: Sample, digest: str, result: Mapping[str, Any], grader: SeverityGrader | None
    ) -> str:
        """Return the figure of an earlier `result` as a `data:` URL. Raises InputError if its file has changed."""
        from ontoleaf.visualization import figures  # loads matplotlib

        if images.compute_file_digest(sample.image) != digest:
            raise InputError(f"{sample.image} has changed or was deleted since it was explained.")
        panels, content = self.draw_evidence(sample, result, grader), io.BytesIO()
        if not self.predictor.runner.interpreter.locates_regions:
            panels = [pictures.Panel("the photo", pictures.create_thumbnail(sample)), *panels]
        figures.create_explanation_figure(result, panels).savefig(content, format="png", dpi=90)
        return pictures.encode_data_url(Image.open(content).convert("RGB"))

    def _draw_regions(
        self, sample: Sample, result: Mapping[str, Any], grounding: Grounding, mask: Array | None
    ) -> list[pictures.Panel]:
        """Draw the regions and the lesion map, and `mask` if it comes from another run."""
        if mask is None or mask is grounding.mask:
            share = next((row["share"] for row in result["how_severe"]), None)
            return draw_region_panels(sample, grounding, result["lesion_regions"], share)
        severity_panel = pictures.create_severity_panel(result, draw_mask(sample, mask))
        return [*draw_region_panels(sample, grounding, result["lesion_regions"], None), severity_panel]

    def _find_trained_diagnosis(self, result: Mapping[str, Any], output: Output) -> int:
        """Return the index of the diagnosis of `result` in the training bundle, or else of the best trained one."""
        head = self.predictor.model.head
        diagnosis = head.bundle.find_diagnosis(dict.fromkeys(row["class"] for row in result["diagnosis"]))
        if diagnosis is None or not head.competing[diagnosis]:
            return int(head.compute_scores(output.logits.to(head.table.device)).argmax())
        return diagnosis

    def _draw_panels(
        self,
        sample: Sample,
        result: Mapping[str, Any],
        output: Output,
        compute_heat_maps: HeatMapFunction,
        mask: Array | None,
    ) -> list[pictures.Panel]:
        """Draw heat maps of the diagnosis, or else of the best trained one, and of its most probable concepts."""
        bundle, diagnosis = self.predictor.model.head.bundle, self._find_trained_diagnosis(result, output)
        present = [c for c in bundle.concepts if bundle.diagnosis_table[diagnosis, c.variable] > 0 and not c.certain]
        specific = set(present) - {bundle.concepts[index] for concept in present for index in concept.broader}
        # Symptoms precede their colours and shapes.
        ranked = sorted(specific, key=lambda c: (c.concept != c.filler, -output.logits[0, c.variable]))
        heat_maps = compute_heat_maps(diagnosis, [*dict.fromkeys(c.variable for c in ranked)][:_MAX_HEAT_MAPS])
        lesions = None if mask is None else draw_mask(sample, mask)
        return pictures.draw_evidence_panels(sample, result, heat_maps, lesions, self.predictor.directory)
