"""The figures of the server and of batch prediction, with the default model on PlantVillage.

python -m benchmarks.workbench OUTPUT_DIRECTORY [PART...]
"""

import html
import itertools
import random
import re
import shutil
import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import onnxruntime
import psutil
import timm
import torch
from PIL import Image

import ontoleaf
from benchmarks.report import ONTOLEAF, get_dataset_path, print_table, run_parts, write_samples_csv
from kg.rdf import sparql
from neural.data import sources

STORED_PREDICTION_COUNT = 100_000


def _copy_run(output_directory: Path, name: str) -> ontoleaf.Run:
    """Return a copy named `name` of the default run, with no predictions."""
    if not (output_directory / "run").exists():
        ontoleaf.train(get_dataset_path("plantvillage"), ontology="plantvillage", out=output_directory / "run")
    shutil.rmtree(output_directory / name, ignore_errors=True)
    return ontoleaf.load(shutil.copytree(output_directory / "run", output_directory / name))


def _create_uncached_photos(count: int, split: str = "val") -> list[bytes]:
    """Return photos with random bytes appended, so that each is a cache miss."""
    paths = random.Random(0).choices(sorted(get_dataset_path(f"plantvillage/{split}").glob("*/*")), k=count)
    return [path.read_bytes() + uuid.uuid4().bytes for path in paths]


@contextmanager
def _serve_run(run: ontoleaf.Run) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    with subprocess.Popen([ONTOLEAF, "serve", run.folder, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            with httpx.Client(base_url=re.search(r"http\S+", server.stderr.readline())[0], timeout=3600) as client:
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()


def _time_requests(name: str, calls: list) -> dict:
    times = []
    for call in calls:
        start_time = time.perf_counter()
        call().raise_for_status()
        times.append(1000 * (time.perf_counter() - start_time))
    return {"": name, "n": len(times), "median, ms": round(statistics.median(times)), "slowest": round(max(times))}


def measure_latency(output_directory: Path) -> None:
    large_path, large_photos = output_directory / "large.jpg", []
    for path in sorted(get_dataset_path("plantdoc/val").glob("*/*"))[::25]:
        Image.open(path).convert("RGB").resize((4000, 3000)).save(large_path, quality=92)
        large_photos.append(large_path.read_bytes())
    with _serve_run(_copy_run(output_directory, "latency")) as (client, _):

        def create_requests(photos: list[bytes]) -> list:
            return [lambda content=content: client.post("/api/predict", files={"photo": content}) for content in photos]

        first, *_ = [call().json() for call in create_requests(_create_uncached_photos(3))]
        client.get("/api/alerts")
        repeat_url = f"/api/photos/{first['photo']}/predict"
        rows = [
            _time_requests("a new photo", create_requests(_create_uncached_photos(40))),
            _time_requests("a 12-megapixel one", create_requests(large_photos)),
            _time_requests(
                "a symptom ticked", [lambda: client.post(repeat_url, json={"given": ["not YellowHalo"]})] * 20
            ),
            _time_requests(
                "the heat map", [lambda: client.get(f"/api/predictions/{first['prediction']}/pictures")] * 5
            ),
        ]
    print_table("From request to answer", rows)


def measure_load(output_directory: Path) -> None:
    run, photos, answered, errors, memory = (
        _copy_run(output_directory, "load"),
        _create_uncached_photos(2000),
        [],
        [],
        [],
    )
    with _serve_run(run) as (client, server):
        deadline = time.monotonic() + 60

        def run_client() -> None:
            while time.monotonic() < deadline:
                response = client.post("/api/predict", files={"photo": photos.pop()})
                (answered if response.is_success else errors).append(response.json().get("prediction"))

        with ThreadPoolExecutor(16) as pool:
            futures = [pool.submit(run_client) for _ in range(16)]
            for _ in range(6):
                time.sleep(10)
                memory.append(round(sum(p.memory_info().rss for p in (server, *server.children())) / 1e6))
            for future in futures:
                future.result()
        server.kill()
    stored = {row["p"]["value"] for row in run.query("SELECT ?p { ?p a ol:Prediction }")["results"]["bindings"]}
    row = {"answered": len(answered), "errors": len(errors), "lost after kill -9": len(set(answered) - stored)}
    print_table("16 clients for a minute", [row | {"MB, every 10 s": memory}])


def measure_stored_predictions(output_directory: Path) -> None:
    """Real predictions of the validation photos, copied under new names. A second call finds them indexed."""
    if not (output_directory / "many").exists():
        count = len(_copy_run(output_directory, "many").predict(get_dataset_path("plantvillage/val")))
        originals = list((output_directory / "many/predictions").iterdir())
        for copy, path in itertools.product(range(1, -(-STORED_PREDICTION_COUNT // count)), originals):
            text = re.sub(r"(urn:uuid:|urn:sha256:)\w{4}", rf"\g<1>{copy:04}", path.read_text())
            path.with_stem(f"{copy}-{path.stem}").write_text(text)
    run, paths = ontoleaf.load(output_directory / "many"), sorted((output_directory / "many/predictions").iterdir())
    stored = [
        re.findall(r"<(urn:uuid:[^>]+)> a ol:Prediction", path.read_text()) for path in random.choices(paths, k=20)
    ]
    iris = [*map(random.choice, stored)]
    with _serve_run(run) as (client, _):
        rows = [_time_requests("the first answer", [lambda: client.get(f"/api/predictions/{iris[0]}")])]
        for query in sparql.load_queries("explain"):
            texts = [query.text.replace("WHERE {", f"WHERE {{ VALUES ?prediction {{ <{iri}> }}", 1) for iri in iris]
            rows.append(
                _time_requests(query.name, [lambda t=t: client.post("/sparql", data={"query": t}) for t in texts])
            )
        rows.append(
            _time_requests("all of them", [lambda iri=iri: client.get(f"/api/predictions/{iri}") for iri in iris])
        )
        rows += [
            _time_requests(route, [lambda route=route: client.get(route)])
            for route in ("/api/predictions", "/api/predictions?offset=50000&limit=48", "/api/review", "/api/alerts")
        ]
    count, size = sum(path.read_text().count(" a ol:Prediction") for path in paths), ontoleaf.caches()["bytes"]
    print_table(f"{count:,} stored predictions; the caches hold {size / 1e9:.1f} GB", rows)


def measure_batch(output_directory: Path) -> None:
    """From JPEG files to results. The plain loop gives features only, and stores nothing."""
    run, photos = _copy_run(output_directory, "batch"), output_directory / "batch" / "photos"
    photos.mkdir()
    for index, content in enumerate(_create_uncached_photos(320)):
        (photos / f"{index}.jpg").write_bytes(content)
    paths, config = sorted(photos.iterdir()), run.predictor.model.config
    network = timm.create_model(config.backbone, pretrained=True, num_classes=0, img_size=224).eval()
    run.export(output_directory / "model.onnx")
    session = onnxruntime.InferenceSession(output_directory / "model.onnx")

    def iterate_batches(size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(paths), size):
            yield np.stack([Image.open(path).convert("RGB").resize((224, 224)) for path in paths[start : start + size]])

    @torch.inference_mode()
    def run_baseline() -> None:
        for pixels in iterate_batches(32):
            network((torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225)

    rows = []
    for name, call in {
        "plain fp32 timm": run_baseline,
        "predict": lambda: run.predict(photos),
        "the ONNX file": lambda: [session.run(None, {"image": pixels}) for pixels in iterate_batches(4)],
    }.items():
        start_time = time.perf_counter()
        call()
        rows.append({"": name, "images a second": len(paths) / (time.perf_counter() - start_time)})
    print_table("Batch prediction", rows)


def measure_label_errors(output_directory: Path) -> None:
    """Gives one training photo in fifty another label of its own crop, and reads the report."""
    samples, rng, corrupted = (
        [s for s in sources.read_dataset(get_dataset_path("plantvillage")) if s.split != "test"],
        random.Random(0),
        set(),
    )
    names = sorted({sample.label for sample in samples})
    for index, sample in enumerate(samples):
        others = [name for name in names if name != sample.label and name[:4] == sample.label[:4]]
        if sample.split == "train" and others and rng.random() < 0.02:
            samples[index] = replace(sample, label=rng.choice(others))
            corrupted.add(sample.image.name)
    shutil.rmtree(output_directory / "planted", ignore_errors=True)
    run = ontoleaf.train(
        write_samples_csv(output_directory / "planted.csv", samples),
        ontology="plantvillage",
        out=output_directory / "planted",
    )
    section = html.unescape((run.folder / "report.html").read_text().partition("Training labels that look wrong")[2])
    listed = {sample.image.name for sample in samples if sample.image.name in section}
    print_table("Wrong labels", [{"planted": len(corrupted), "listed": len(listed), "both": len(corrupted & listed)}])


if __name__ == "__main__":
    run_parts(measure_latency, measure_load, measure_stored_predictions, measure_batch, measure_label_errors)
