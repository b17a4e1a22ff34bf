"""Every command as a whole process, on a small input and a large one. All inputs are generated.

python -m benchmarks.scale NEW_DIRECTORY [PART...]

Where images are many the backbone is tiny and untrained, so that only the overhead is timed.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

import bridge
import ontoleaf
from benchmarks.owl import generate_ontology, some
from benchmarks.report import ONTOLEAF, print_table, run_parts, time_call, time_process
from kg.utils.files import format_csv, write_text
from neural.config import Config, parse_overrides
from neural.models.cdpnet.config import CdpnetConfig

_TINY = ["backbone=test_resnet", "pretrained=false", "image_size=32", "epochs=2"]
_PAIRS = [f"{crop}___{disease}" for crop in ("Tomato", "Peach") for disease in ("healthy", "Bacterial_spot")]
_VIT = "backbone=test_vit image_size=64 frozen_blocks=4"
_MODELS = {
    "finetune": "",
    "dost": f"{_VIT} fuse_after=5 aux_width=24 fusion_width=16",
    "tdc": f"{_VIT} embedding_width=16 crop_blocks=2",
    "cdpnet": "image_size=64 width=32",
    "dual-encoder": f"{_VIT} text_width=32 embedding_width=32",
    "severity": "cut=0",
}
_PLAN = {"data": "labels.csv", "ontology": "plantvillage", "seeds": [0, 1], "settings": parse_overrides(_TINY)}
_IMAGE_COUNTS = (1000, 10_000)
_COUNT = "SELECT (COUNT(*) AS ?n) { ?p a ol:Prediction }"


def _generate_images(output_directory: Path, label_count: int, count: int, size: tuple[int, int] = (64, 64)) -> Path:
    rng = np.random.default_rng(0)
    colours = rng.uniform(40, 215, (label_count, 3))
    for index in range(count):
        (class_directory := output_directory / f"D{index % label_count}").mkdir(parents=True, exist_ok=True)
        pixels = rng.normal(colours[index % label_count], 20, (size[1] // 4, size[0] // 4, 3)).clip(0, 255)
        Image.fromarray(pixels.astype(np.uint8)).resize(size).save(class_directory / f"{index}.jpg", quality=90)
    return output_directory


def _generate_ontology(output_directory: Path, label_count: int, edit: str = "") -> list[object]:
    output_directory.mkdir(exist_ok=True)
    (path := output_directory / f"{label_count}{'-edited' * bool(edit)}.ttl").write_text(
        generate_ontology(label_count, 5 * label_count // 2) + edit
    )
    return [path, "--root", "Disease"]


def _time_server_startup(*command: object) -> tuple[float, float]:
    start_time = time.perf_counter()
    with psutil.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True) as server:
        if "http" not in (line := server.stderr.readline()):
            sys.exit(line)
        result = time.perf_counter() - start_time, server.memory_info().rss / 1e9
        server.terminate()
    return result


def _compare_sizes(title: str, **sizes: dict[str, list[object]]) -> None:
    rows: dict[str, dict] = {}
    for size, commands in sizes.items():
        for name, arguments in commands.items():
            elapsed, memory = (_time_server_startup if arguments[0] == "serve" else time_process)(ONTOLEAF, *arguments)
            print(size, name, f"{elapsed:.1f} s", file=sys.stderr)
            rows.setdefault(name, {"": name}).update({f"{size}, s": elapsed, f"{size}, GB": memory})
    print_table(title, [*rows.values()])


def _list_image_commands(output_directory: Path, label_count: int, count: int) -> dict[str, list[object]]:
    image_directory, ontology, run = (
        _generate_images(output_directory / "photos", label_count, count),
        _generate_ontology(output_directory, label_count),
        output_directory / "run",
    )
    return {
        "init": ["init", image_directory, "-o", output_directory / "starter.ttl"],
        "inspect": ["inspect", image_directory, "--ontology", *ontology],
        "train": ["train", image_directory, "--ontology", *ontology, "-o", run, *_TINY],
        "evaluate": ["evaluate", run, image_directory],
        "report": ["report", run, image_directory, "-o", output_directory / "report.html"],
        "explain, the first": ["explain", run, image_directory / "D0" / "0.jpg"],
        "explain, again": ["explain", run, image_directory / "D1" / "1.jpg"],
        "export": ["export", run, "-o", output_directory / "model.onnx"],
        "predict": [
            "predict",
            run,
            image_directory / "D0" if label_count > 100 else image_directory,
            "-o",
            output_directory / "all.csv",
        ],
        "correct": ["correct", run, image_directory / "D0" / "0.jpg", "--label", "D1"],
        "review": ["review", run],
        "export-owl": ["export-owl", run, "-o", output_directory / "export.ttl"],
        "query, the first": ["query", run, _COUNT],
        "query, again": ["query", run, _COUNT],
        "serve, until it listens": ["serve", run, "--port", 0],
    }


def measure_images(output_directory: Path) -> None:
    _compare_sizes(
        "Images of 20 labels",
        **{str(n): _list_image_commands(output_directory / f"images-{n}", 20, n) for n in _IMAGE_COUNTS},
    )
    print_table("Calls, ms", [{"images": n} | _time_run_calls(output_directory / f"images-{n}") for n in _IMAGE_COUNTS])


def measure_classes(output_directory: Path) -> None:
    def list_commands(label_count: int) -> dict[str, list[object]]:
        case_directory = output_directory / f"classes-{label_count}"
        plain, edited = (
            _generate_ontology(case_directory, label_count, e)
            for e in ("", f":D0 rdfs:subClassOf {some(':hasSymptom', ':S1')} .")
        )
        smaller = _generate_ontology(case_directory, 3 * label_count // 10)  # a sheet has at most a million cells
        return {
            "check": ["check", *plain],
            "compile": ["compile", *plain, "-o", case_directory / "bundle"],
            "why": ["why", *plain, "D0", "S0"],
            "diff": ["diff", case_directory / "bundle", *edited],
            "table": ["table", *smaller, "-o", case_directory / "sheet.xlsx"],
            "apply": ["apply", case_directory / "sheet.xlsx", "--ontology", *smaller, "-o", case_directory / "new.ttl"],
            **_list_image_commands(case_directory, label_count, 5 * label_count),
        }

    _compare_sizes(
        "Labels, with five images each", **{str(label_count): list_commands(label_count) for label_count in (200, 2000)}
    )
    print_table(
        "Calls, ms",
        [{"labels": n} | _time_bundle_calls(output_directory / f"classes-{n}" / "bundle") for n in (200, 2000)],
    )


def measure_models(output_directory: Path) -> None:
    """Every other model, and the commands that only some of them have."""
    prototype = CdpnetConfig().per_label * bridge.compile("plantvillage").bind(_PAIRS[0])

    def list_commands(count: int) -> dict[str, list[object]]:
        case_directory = output_directory / f"models-{count}"
        image_directory, rows = _generate_images(case_directory / "photos", len(_PAIRS), count), []
        Image.new("L", (64, 64), 1).save(case_directory / "mask.png")
        for path in sorted(image_directory.glob("*/*")):
            rows.append(
                {"image": path, "label": _PAIRS[int(path.parent.name[1:])], "mask": case_directory / "mask.png"}
            )
        write_text(case_directory / "labels.csv", format_csv(rows))
        write_text(case_directory / "plan.yaml", json.dumps(_PLAN))
        source, training_commands = [case_directory / "labels.csv", "--ontology", "plantvillage", *_TINY], {}
        for model, settings in _MODELS.items():
            training_commands[f"train {model}"] = [
                "train",
                *source,
                "--model",
                model,
                "-o",
                case_directory / model,
                *settings.split(),
            ]
        return training_commands | {
            "predict, with severity": [
                "predict",
                case_directory / "finetune",
                image_directory,
                "--severity",
                case_directory / "severity",
            ],
            "enrol a quarter": ["enrol", case_directory / "dual-encoder", "apple scab", image_directory / "D0"],
            "prototypes": ["prototypes", case_directory / "cdpnet"],
            "strike": ["strike", case_directory / "cdpnet", prototype, "-o", case_directory / "struck"],
            "experiment, two seeds": ["experiment", case_directory / "plan.yaml", "-o", case_directory / "experiment"],
            "cross-crop, one crop": ["cross-crop", *source, "--crop", "peach", "-o", case_directory / "crops"],
            "cache": ["cache"],
        }

    _compare_sizes("Images of four labels", **{str(count): list_commands(count) for count in (200, 2000)})


def _time_bundle_calls(output_directory: Path) -> dict[str, float]:
    """Return the milliseconds of each Python call on a batch of 32."""
    bundle = bridge.Bundle.load(output_directory)
    loss, names = bundle.loss(), [label.name for label in bundle.labels[:32]]
    logits = torch.randn(32, bundle.num_variables, requires_grad=True)

    def write_and_delete(write: Callable[[Path], None]) -> None:
        write(path := output_directory.with_name("written"))
        path.unlink()

    calls = {
        "Bundle.load": lambda: bridge.Bundle.load(output_directory),
        "bundle.loss()": bundle.loss,
        "the loss, forward and backward": lambda: loss(logits, names).backward(),
        "diagnose": lambda: loss.diagnose(logits),
        "marginals": lambda: loss.constraint.marginals(logits),
        "decode": lambda: loss.constraint.decode(logits),
        "Bundle.save": lambda: bundle.save(output_directory),
        "shuffled": lambda: bundle.shuffled(0),
        "write_targets": lambda: write_and_delete(bundle.write_targets),
        "write_dimacs": lambda: write_and_delete(bundle.write_dimacs),
        "to_networkx": bundle.to_networkx,
        "to_pyg": bundle.to_pyg,
    }
    return {name: 1000 * time_call(call) for name, call in calls.items()}


def _time_run_calls(output_directory: Path) -> dict[str, float]:
    """Return the milliseconds of the Python calls that no command covers, on a run that has predicted its photos."""
    run, paths = ontoleaf.load(output_directory / "run"), sorted(output_directory.glob("photos/*/*"))
    pixels = np.asarray(Image.open(paths[0]))
    prediction = run.predict(pixels)[0]["prediction"]
    calls = {
        "load": lambda: ontoleaf.load(run.directory.path).predictor,
        "predict, an array": lambda: run.predict(pixels),
        "explain": lambda: run.explain(paths[1]),
        "explanation": lambda: run.explanation(prediction),
        "retrain": lambda: ontoleaf.retrain(run, tempfile.mkdtemp(dir=output_directory)),
    }
    return {name: 1000 * time_call(call) for name, call in calls.items()}


def measure_start(output_directory: Path) -> None:
    """With the default backbone. The baseline is a process that imports torch and timm, and loads that backbone."""
    run, image_directory = output_directory / "default", _generate_images(output_directory / "few", 4, 24)
    time_process(
        ONTOLEAF, "train", image_directory, "--ontology", *_generate_ontology(output_directory, 4 * 5), "-o", run
    )
    large = _generate_images(output_directory / "large", 1, 23, (4000, 3000)) / "D0"
    single_images = [path.rename(output_directory / path.name) for path in sorted(large.iterdir())[:3]]
    baseline_script = (
        f"import torch, timm; timm.create_model({Config().backbone!r}, pretrained=True, num_classes=0, img_size=224)"
    )
    commands = {
        "--help": [[ONTOLEAF, "--help"]] * 5,
        "importing torch and timm": [["env", "HF_HUB_OFFLINE=1", sys.executable, "-c", baseline_script]] * 3,
        "predict, one new 12-megapixel photo": [[ONTOLEAF, "predict", run, path] for path in single_images],
        "predict, twenty": [[ONTOLEAF, "predict", run, large]],
        "demo": [[ONTOLEAF, "demo", "-o", output_directory / "demo"]],
    }
    print_table(
        "Starting",
        [
            {"": name, "s": float(np.median([time_process(*c)[0] for c in repetitions]))}
            for name, repetitions in commands.items()
        ],
    )


if __name__ == "__main__":
    run_parts(measure_start, measure_images, measure_classes, measure_models)
