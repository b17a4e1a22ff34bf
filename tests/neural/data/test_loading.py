"""Batch sampling and loader workers."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural.data.loading import SeededBatchSampler
from tests.helpers import ORCHARD, TINY, write_file


def test_script_without_main_guard_trains_with_loader_workers(leaf_directory, tmp_path):
    settings = TINY | {"model": "finetune", "workers": 1, "batch_size": 8, "epochs": 1, "per_class": 6}
    settings |= {"root": "Condition"}
    code = f"""import ontoleaf, neural.data.loading
for method in ("fork", "spawn"):
    neural.data.loading.START_METHOD = method
    print(ontoleaf.train({str(leaf_directory)!r}, ontology={str(ORCHARD)!r}, out=method, **{settings}))
"""
    script = write_file(tmp_path / "script.py", code)
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, text=True) == "Run('fork')\nRun('spawn')\n"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 3), st.integers(1, 3))
def test_ranks_partition_each_batch(size, batch_size, processes, accumulate):
    parts_by_rank = [
        list(
            SeededBatchSampler(size, batch_size, parts=processes * accumulate, local_parts=slice(rank, None, processes))
        )
        for rank in range(processes)
    ]
    assert len({len(parts) for parts in parts_by_rank}) == 1
    keys_seen = sorted(key for parts in parts_by_rank for keys, _, share in parts if share for key in keys)
    assert keys_seen == [key for keys, _, _ in SeededBatchSampler(size, batch_size) for key in keys]
    assert sum(share for parts in parts_by_rank for *_, share in parts) == pytest.approx(-(-size // batch_size))


def test_full_batches_repeat_the_first_images_under_new_seeds():
    keys = [key for part, _, _ in SeededBatchSampler(6, 4, full_batches=True) for key in part]
    assert [index for index, _ in keys] == [0, 1, 2, 3, 4, 5, 0, 1] and len({seed for _, seed in keys}) == 8
    assert [len(part) for part, _, _ in SeededBatchSampler(3, 4, full_batches=True)] == [3]
