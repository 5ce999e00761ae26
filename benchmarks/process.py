"""Persistent worker processes, and the raw files through which they exchange arrays."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from benchmarks.environments import HOME, ROOT, process_variables, worker_command
from benchmarks.job import Contestant, Data

LOG = HOME / "workers.log"


class WorkerError(Exception):
    """A contestant raised an error, or its process died."""


def export(value: Any, file: Path) -> dict:
    """Write a value where Python and R can both read it, and describe it."""
    if np.isscalar(value):
        return {"value": value}
    if sparse.issparse(value):
        matrix, parts = sparse.csc_array(value), ("data", "indices", "indptr")
        files = {part: export(getattr(matrix, part), Path(f"{file}.{part}")) for part in parts}
        return {"shape": matrix.shape, **files}
    array = np.asarray(value)
    array = array.astype("int32" if array.dtype.kind in "iu" else "float64", copy=False)
    array.ravel(order="F").tofile(file)
    return {"file": str(file), "type": array.dtype.name, "shape": array.shape}


class Worker:
    """A process that holds one contestant's data and times its calls on request."""

    def __init__(self, environment: str) -> None:
        with LOG.open("a") as log:
            self.process = subprocess.Popen(
                worker_command(environment),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=process_variables(environment),
                start_new_session=True,  # So that stopping it stops the processes it forked.
            )
        self.replies: queue.Queue[dict] = queue.Queue()
        threading.Thread(target=self._listen, args=[self.process.stdout], daemon=True).start()

    def _listen(self, output: IO[str]) -> None:
        for line in output:
            if line.startswith("reply:"):
                self.replies.put(json.loads(line.removeprefix("reply:")))
        self.replies.put({"error": f"the process died; see {LOG.relative_to(ROOT)}"})

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def ask(self, action: str, cap: float = 300, **arguments: Any) -> dict:
        """Send a request. After ``cap`` seconds, stop the process and raise ``TimeoutError``."""
        print(json.dumps({"action": action, **arguments}), file=self.process.stdin, flush=True)
        try:
            reply = self.replies.get(timeout=cap)
        except queue.Empty:
            self.stop()
            raise TimeoutError from None
        if "error" in reply:
            raise WorkerError(reply["error"])
        return reply

    def answer(self, expression: str, folder: Path) -> Data:
        shapes = self.ask("answer", expression=expression, folder=str(folder))
        return {
            name: np.fromfile(folder / name).reshape(shape, order="F")
            for name, shape in shapes.items()
        }

    def stop(self) -> None:
        if self.alive:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Pool:
    """One worker for each contestant, kept from race to race to save imports and compiling."""

    def __init__(self) -> None:
        HOME.mkdir(exist_ok=True)
        LOG.write_text("")
        self.workers: dict[tuple[str, str], Worker] = {}
        self.loaded: dict[Worker, tuple[dict, str]] = {}
        self.versions: dict[str, dict] = {}

    def ready(self, contestant: Contestant, files: dict) -> Worker:
        """The contestant's worker, started and given the data if need be."""
        key = (contestant.environment, contestant.name)
        if key not in self.workers or not self.workers[key].alive:
            self.workers[key] = Worker(contestant.environment)
        worker = self.workers[key]
        if contestant.environment not in self.versions:
            self.versions[contestant.environment] = worker.ask("versions")
        if self.loaded.get(worker) != (files, contestant.setup):
            worker.ask("load", data=files, setup=contestant.setup)
            self.loaded[worker] = (files, contestant.setup)
        return worker

    def unload(self) -> None:
        for worker in self.loaded:
            if worker.alive:
                worker.ask("load", data={}, setup="")
        self.loaded.clear()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()


def fresh_python(code: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run code in a new interpreter, with extra environment variables."""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables
    )
    if done.returncode:
        raise WorkerError(done.stderr.strip().rpartition("\n")[2] or "the process died")
    return done


def peak_bytes() -> int:
    """Return this process's peak memory, on Linux. `getrusage` would count its parent's too."""
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
