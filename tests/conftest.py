import gc
import shutil

import pytest
import torch

import bridge
import ontoleaf
from tests.helpers import ORCHARD, TINY, write_photos


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONTOLEAF_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def pytest_configure():
    gc.set_threshold(50_000)  # at the default, full collections keep traversing the objects of the imported libraries


def pytest_runtest_setup(item):
    torch.manual_seed(0)
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def plantvillage():
    return bridge.compile("plantvillage")


@pytest.fixture(scope="session")
def orchard():
    return bridge.compile(ORCHARD, root="Condition")


@pytest.fixture(scope="session")
def leaf_directory(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("leaves"))


@pytest.fixture(scope="session")
def trained_run_path(leaf_directory, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "run"
    return ontoleaf.train(leaf_directory, ontology=ORCHARD, root="Condition", out=out, model="probe", **TINY).folder


@pytest.fixture
def run(trained_run_path, tmp_path):
    """A copy at another path, so that every test also checks that a run directory can be moved."""
    return ontoleaf.load(shutil.copytree(trained_run_path, tmp_path / "moved"))
