"""The server's queries run in a child process, since a running query can be stopped only by killing its process.

Requests and replies are lines of JSON, and an empty line before a reply marks the start of the query's execution.
The process exits when a query times out, and when the server closes its standard input.
"""

import asyncio
import faulthandler
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bridge import InputError
from kg.rdf import sparql
from ontoleaf.server.tasks import QueryTasks, build_dataset
from ontoleaf.storage.index import PredictionIndex
from ontoleaf.storage.run_directory import RunDirectory

CLIENT_TIMEOUT, INTERNAL_TIMEOUT = 10.0, 120.0  # seconds, for a client's query and for a shipped or alert query
MAX_MEMORY_BYTES = 6 << 30


class QueryStoppedError(InputError):
    """A query exceeded its time or memory limit, or was cancelled."""


class QueryWorker:
    """Sends tasks, one at a time, to a query process for the run in `run_path`, and restarts it when needed."""

    def __init__(self, run_path: Path) -> None:
        self.run_path, self._request_lock = run_path, threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._executor = ThreadPoolExecutor(1)  # a queued job occupies no thread of the server's pool
        self._state_lock = threading.Lock()  # guards `_process` and the three attributes below
        self._is_closed = self._is_executing = False
        self._cancelled = threading.Event()  # of the running job

    def preload_index(self) -> None:
        """Update the index in the background. The first request reports any error."""
        self._executor.submit(self.execute_query, "update_index")

    async def run_job(self, job: Callable[[], Any]) -> Any:
        """Queue `job`, which calls `execute_query`. Cancellation dequeues the job, or kills its running query."""
        cancelled = threading.Event()

        def run_in_thread() -> Any:
            with self._state_lock:
                self._cancelled = cancelled
            return job()

        try:
            return await asyncio.wrap_future(self._executor.submit(run_in_thread))
        except asyncio.CancelledError:
            with self._state_lock:
                cancelled.set()
                if self._cancelled is cancelled and self._is_executing and self._process:
                    self._process.kill()
            raise

    def execute_query(self, task: str, timeout: float = INTERNAL_TIMEOUT, **arguments: Any) -> Any:
        """Call the method `task` of `QueryTasks` in the query process, with a `timeout` in seconds.

        Raises InputError if the task fails, and QueryStoppedError if it exceeds a limit or is cancelled.
        """
        with self._request_lock:
            process, line = self._start_process(), ""
            assert process.stdin and process.stdout
            with suppress(OSError):
                print(json.dumps([task, timeout, arguments]), file=process.stdin, flush=True)
                line = process.stdout.readline()
                if line == "\n":  # a cancellation takes effect only now, since it would corrupt an index update
                    line = process.stdout.readline() if self._set_executing(True) else ""
            if not self._set_executing(False) or not line.endswith("\n"):
                self._stop_process()
                self._check_active()
                limits = f"{timeout:g} seconds and {MAX_MEMORY_BYTES >> 30} GB"
                raise QueryStoppedError(f"The query was stopped: its limits are {limits}.")
        reply = json.loads(line)
        if "error" in reply:
            raise InputError(reply["error"])
        return reply["value"]

    def close(self) -> None:
        """Kill the running query. Queued and later jobs raise QueryStoppedError."""
        with self._state_lock:
            self._is_closed = True
            if self._process:
                self._process.kill()
        with self._request_lock:
            self._stop_process()

    def _check_active(self) -> None:
        if self._is_closed or self._cancelled.is_set():
            raise QueryStoppedError("The query was stopped: the server is shutting down, or the client disconnected.")

    def _set_executing(self, is_executing: bool) -> bool:
        """Return False if the running job is cancelled."""
        with self._state_lock:
            self._is_executing = is_executing
            return not self._cancelled.is_set()

    def _start_process(self) -> subprocess.Popen[str]:
        if self._process and self._process.poll() is not None:
            self._stop_process()
        with self._state_lock:
            self._check_active()
            if self._process is None:
                command, pipe = [sys.executable, "-P", "-m", __name__, str(self.run_path)], subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
            return self._process

    def _stop_process(self) -> None:
        with self._state_lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


@contextmanager
def _exit_after(timeout_seconds: float) -> Iterator[None]:
    with open(os.devnull, "wb") as traceback_file:
        faulthandler.dump_traceback_later(timeout_seconds, file=traceback_file, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def _load_index(index: PredictionIndex, timeout: float, arguments: dict[str, Any]) -> None:
    """Synchronise the store that the query in `arguments` needs. Only the query's analysis is subject to `timeout`."""
    query, _ = sparql.Query("", arguments.get("text", "")), index.prefixes
    with _exit_after(timeout):
        needs_cells = index.needs_cells(query, build_dataset(arguments.get("default", ()), arguments.get("named", ())))
        complete = "text" in arguments and index.needs_complete_store(query)
    index.get_store(cells=needs_cells, complete=complete)


def serve_requests(run_path: Path) -> None:
    """Execute the requests on standard input until it is closed. This is the query process's entry point."""
    if sys.platform != "win32":
        import resource

        with suppress(ValueError):  # the hard limit is already lower
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    tasks = None
    for line in sys.stdin:
        task, timeout, arguments = json.loads(line)
        try:
            tasks = tasks or QueryTasks(PredictionIndex(RunDirectory(run_path)))
            if task != "explain_prediction":  # which needs no RDF index
                _load_index(tasks.index, timeout, arguments)
            print(flush=True)
            with _exit_after(timeout):
                reply = {"value": getattr(tasks, task)(**arguments)}
        except (ValueError, OSError, RuntimeError, SyntaxError) as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        serve_requests(Path(sys.argv[1]))
