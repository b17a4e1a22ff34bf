"""Diagnoses of field photos: after lab training, after adapting, with field labels, and with no option given.

    python -m benchmarks.field OUT [PART ...] [--tune]

It reuses finished runs. `--tune` scores validation images only; choose settings with that.
"""

import argparse
import os
import random
import shutil
import time
from functools import cache
from pathlib import Path
from typing import Any

import skimage.data
from PIL import Image

import bridge
import ontoleaf
from benchmarks.report import format_proportion, get_dataset_path, print_table
from kg.utils.files import format_csv
from neural.data import labels, sources
from neural.sample import Sample
from ontoleaf import corrections
from ontoleaf.workflows.training_data import TrainingData

Row = dict[str, Any]
_KNOWLEDGE = ("ontology", "none", "shuffled")
_ONTOLOGY = "plantvillage"


def format_share(share: float | None, count: float) -> str:
    if share is None:
        return "-"
    return f"{100 * share:.1f} ± {100 * (share * (1 - share) / count) ** 0.5:.1f}"


class FieldBenchmark:
    def __init__(self, output_directory: Path, tune: bool, knowledge: list[str]) -> None:
        self.output_directory, self.tune, self.knowledge = output_directory, tune, knowledge
        self.split, self.list_field_samples = "val" if tune else "test", cache(self._list_field_samples)

    def load_run(self, name: str, *data: str, ontology: str = _ONTOLOGY, **arguments: Any) -> ontoleaf.Run:
        path = self.output_directory / name
        if not (path / "metrics.json").exists():
            ontoleaf.train(*map(get_dataset_path, data), ontology=ontology, out=path, **arguments)
        return ontoleaf.load(path)

    def load_lab_run(self, knowledge: str = "ontology", model: str = "grounded") -> ontoleaf.Run:
        name = f"plantvillage-{model}" + ("" if knowledge == "ontology" else f"-{knowledge}")
        return self.load_run(name, "plantvillage", knowledge=knowledge, model=model)

    def _list_field_samples(self) -> list[Sample]:
        """Return the PlantDoc samples, with their labels as IRIs."""
        bundle = bridge.compile(_ONTOLOGY)
        samples = TrainingData.read([get_dataset_path("plantdoc")]).list_samples(bundle)
        return labels.bind_samples(bundle, samples, {})

    def write_shared_table(self, splits: tuple[str, ...]) -> Path:
        """Write the table of the PlantDoc photos in `splits` whose classes the lab data has."""
        bundle, path = self.load_lab_run().bundle, self.output_directory / f"plantdoc-{'-'.join(splits)}.csv"
        lab = labels.bind_samples(bundle, sources.read_dataset(get_dataset_path("plantvillage")), {})
        shared = set().union(*(sample.diagnoses for sample in lab))
        rows = [
            {"image": str(sample.image), "label": bundle.labels[min(sample.diagnoses)].iri, "split": "test"}
            for sample in self.list_field_samples()
            if sample.split in splits and sample.diagnoses <= shared
        ]
        path.write_text(format_csv(rows))
        return path

    def write_unlabelled(self, with_crops: bool) -> Path:
        """Link PlantDoc's training photos into one directory, or into one for each crop."""
        directory = self.output_directory / ("unlabelled-crops" if with_crops else "unlabelled")
        shutil.rmtree(directory, ignore_errors=True)
        bundle = bridge.compile(_ONTOLOGY)
        crops = sorted(bundle.binder.find_property_concepts("onCrop"), key=lambda c: bundle.table[:, c.variable].sum())
        for index, sample in enumerate(s for s in self.list_field_samples() if s.split == "train"):
            name = (
                next(c.name for c in crops if bundle.table[min(sample.diagnoses), c.variable] > 0) if with_crops else ""
            )
            path = directory / name / f"{index}{sample.image.suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(sample.image)
        return directory

    @staticmethod
    def score_run(run: ontoleaf.Run, table: Path) -> Row:
        scores = run.evaluate(table)
        count, has_crops = scores["n"], run.predictor.model.config.knowledge == "ontology"
        return {
            "photos": count,
            "accuracy": format_proportion(scores),
            "crop given": format_proportion(run.evaluate(table, given="onCrop")) if has_crops else "-",
            "named": format_share(scores["named"], count),
            "of those right": format_share(scores["named_accuracy"], count * scores["named"]),
            "set coverage": format_share(scores["set_coverage"], count),
            "set size": f"{scores['set_size']:.1f}" if scores["set_size"] else "-",
        }

    def measure_transfer(self) -> None:
        table = self.write_shared_table(("val",) if self.tune else ("train", "test"))
        runs = {f"grounded, {knowledge}": self.load_lab_run(knowledge) for knowledge in self.knowledge}
        runs["probe"] = self.load_lab_run(model="probe")
        lab = get_dataset_path("plantvillage")
        rows = [
            {"run": name, "lab": format_proportion(run.evaluate(lab, split=self.split))} | self.score_run(run, table)
            for name, run in runs.items()
        ]
        print_table("Trained on PlantVillage, scored on PlantDoc, %", rows)

    def measure_distance(self) -> None:
        """No data set has large photos, so each PlantDoc photo is pasted at its own size into a texture of 800 px."""
        (directory := self.output_directory / "distant").mkdir(exist_ok=True)
        rows, generator = [], random.Random(0)
        for index, sample in enumerate(sources.read_dataset(self.write_shared_table((self.split,)))):
            texture = (skimage.data.gravel, skimage.data.grass)[index % 2]()[..., None] / 255 * (200, 160, 110)
            canvas, photo = Image.fromarray(texture.astype("uint8")).resize((800, 800)), Image.open(sample.image)
            canvas.paste(photo, (generator.randrange(800 - photo.width), generator.randrange(800 - photo.height)))
            canvas.save(directory / f"{index}.jpg", quality=92)
            rows.append({"image": f"{index}.jpg", "label": sample.label, "split": "test"})
        (table := directory / "table.csv").write_text(format_csv(rows))
        run, results = self.load_lab_run(), []
        for second_look in (False, True):
            model = run.predictor.model
            model.config = model.config.model_copy(update={"second_look": second_look})
            results.append({"second look": second_look, "accuracy": format_proportion(run.evaluate(table))})
        print_table("Field photos that fill a seventh of a larger picture, %", results)

    def measure_adaptation(self) -> None:
        table, runs = self.write_shared_table((self.split,)), {"not adapted": self.load_lab_run()}
        for with_crops, knowledge in [(False, "ontology"), *((True, knowledge) for knowledge in self.knowledge)]:
            directory = self.write_unlabelled(with_crops)
            name = f"{directory.name}-{knowledge}"
            runs[name] = self.load_run(name, "plantvillage", unlabelled=directory, knowledge=knowledge)
        rows = [{"run": name} | self.score_run(run, table) for name, run in runs.items()]
        print_table("Adapted to PlantDoc's training photos without their labels, %", rows)

    def measure_joint(self) -> None:
        runs = {"plantdoc alone": self.load_run("plantdoc-grounded", "plantdoc")}
        runs |= {k: self.load_run(f"joint-{k}", "plantvillage", "plantdoc", knowledge=k) for k in self.knowledge}
        rows = [
            {"run": name}
            | {
                d: format_proportion(run.evaluate(get_dataset_path(d), split=self.split))
                for d in ("plantdoc", "plantvillage")
            }
            for name, run in runs.items()
        ]
        print_table("Trained on PlantVillage and PlantDoc together, %", rows)

    def measure_corrections(self) -> None:
        """PlantDoc's labels stand in for a user who reviews its training photos."""
        table, lab_run = self.write_shared_table((self.split,)), self.load_lab_run()
        pool = sources.read_dataset(self.write_shared_table(("train",)))
        shutil.rmtree(directory := self.output_directory / "corrections", ignore_errors=True)
        reviewed = ontoleaf.load(lab_run.directory.copy_training_files(directory / "reviewed").path)
        with reviewed.predictor.runner.cache_activations():
            reviewed.predict([sample.image for sample in pool])
        by_path = {str(sample.image): sample for sample in pool}
        orders = {"queue": [by_path[row["image"]] for row in corrections.rank_for_review(reviewed, limit=None)]}
        orders |= {f"random {seed}": random.Random(seed).sample(pool, len(pool)) for seed in range(2)}
        rows: list[Row] = [{"order": "none", "accuracy": format_proportion(lab_run.evaluate(table))}]
        for name, order in orders.items():
            run = lab_run.directory.copy_training_files(directory / name)
            for count in (100,) if name == "queue" else (100, 200):
                for sample in order[count - 100 : count]:
                    corrections.add_correction(run, sample.image, sample.label, "benchmark")
                start = time.perf_counter()
                retrained = ontoleaf.retrain(run, directory / f"{name}-{count}")
                row = {"order": name, "corrections": count, "seconds": round(time.perf_counter() - start)}
                rows.append(row | {"accuracy": format_proportion(retrained.evaluate(table))})
        print_table("Retrained on PlantVillage with corrections of field photos, %", rows)

    def measure_unaided(self) -> None:
        rows = []
        for name in ("chilli", "date-palm"):
            row = {"data": name}
            variants = {"grounded": {}, "probe": {"model": "probe"}}
            variants |= {key: {"knowledge": key} for key in self.knowledge if key != "ontology"}
            for key, settings in variants.items():
                run = self.load_run(f"{name}-{key}", name, ontology=name, **settings)
                row[key] = format_proportion(run.evaluate(get_dataset_path(name), split=self.split))
                for candidate in run.record["candidates"] if key == "grounded" else ():
                    row |= {"selected": str(candidate["settings"])} if candidate["selected"] else {}
            rows.append(row)
        print_table("With no option given, %", rows)


def main() -> None:
    parts = [name.removeprefix("measure_") for name in vars(FieldBenchmark) if name.startswith("measure_")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", choices=parts)
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--knowledge", nargs="+", choices=_KNOWLEDGE, default=list(_KNOWLEDGE))
    arguments = parser.parse_args()
    os.environ["ONTOLEAF_CACHE"] = str(arguments.out.resolve() / "cache")
    benchmark = FieldBenchmark(arguments.out.resolve(), arguments.tune, arguments.knowledge)
    for part in arguments.parts or parts:
        getattr(benchmark, f"measure_{part}")()


if __name__ == "__main__":
    main()
