"""Run independent tasks through joblib, with a progress bar when they take long."""

import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from penreg.errors import InputError
from penreg.runtime.threads import own_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUIET_SECONDS = 2.0
# Work shorter than this is over before a pool of threads, or of processes, pays for itself.
_SECONDS_WORTH_THREADS = 0.04
_SECONDS_WORTH_PROCESSES = 8.0

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def choose_jobs(n_jobs: int | None, seconds: float, *, threads: bool) -> int:
    """Return the `n_jobs` that the user gave, or what suits work of about `seconds` in all."""
    if n_jobs is None:
        worthwhile = _SECONDS_WORTH_THREADS if threads else _SECONDS_WORTH_PROCESSES
        return configured_jobs() or (-1 if seconds > worthwhile else 1)
    if isinstance(n_jobs, bool) or not hasattr(n_jobs, "__index__") or n_jobs == 0:
        raise InputError(f"n_jobs must be a count of workers, or -1 for all; got {n_jobs!r}.")
    return n_jobs


def configured_jobs() -> int | None:
    """Return the workers that `joblib.parallel_config` asks for; on a cluster, all."""
    if "joblib" not in sys.modules:
        return None
    backend, n_jobs = sys.modules["joblib"].parallel.get_active_backend()
    return n_jobs or (-1 if hasattr(backend, "client") else None)


@contextmanager
def quiet_about_large_graphs() -> Iterator[None]:
    """Silence Dask's advice against data in a graph: there they outlive any worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


def run_tasks(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    n_jobs: int,
    threads: bool,
    label: str | None = None,
    local: bool = False,
) -> list[Result]:
    """Return ``[task(item) for item in items]``, computed by `n_jobs` threads or processes.

    Unless the tasks are `local`, a back end chosen with `joblib.parallel_config` takes them.
    """
    if n_jobs == 1:
        return _collect(map(task, items), len(items), label)
    import joblib

    signal = _Signal()
    with ExitStack() as stack:
        stack.callback(signal.set)
        if threads:
            stack.enter_context(own_threads())
        call: list[Any] = [task]
        backend = joblib.parallel.get_active_backend()[0]
        client = getattr(backend, "client", None)
        if client is not None and not local:
            if isinstance(task, partial):  # Rounds of one job differ only in small arguments.
                call = [partial(task.func, **task.keywords), *task.args]
            call = [_on_workers(client, part) for part in call]
        pool = joblib.Parallel(
            n_jobs,
            prefer="threads" if threads else "processes",
            require="sharedmem" if local else None,
            return_as="generator" if backend.supports_return_generator else "list",
        )
        calls = (joblib.delayed(run_task)(signal, *call, item) for item in items)
        return _collect(pool(calls), len(items), label)


def stop_if_abandoned() -> None:
    """End a worker thread's task once its caller has gone, as after Ctrl-C."""
    signal = _abandoned.get()
    if signal is not None and signal.is_set():
        raise KeyboardInterrupt


class _Signal(threading.Event):
    """An event that threads share. A process gets an idle copy, since joblib can kill it."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Signal, ()


def _on_workers(client: Any, value: Any) -> Any:
    """Return a future for an object, so that it reaches each worker once while the object lives.

    Unlike scattered data, a future is not lost with a worker. Dask names it by its content, so
    an object that has changed is sent again.
    """
    import cloudpickle

    if not type(value).__weakrefoffset__:  # A number or the like travels with each task.
        return value
    with quiet_about_large_graphs():
        future = client.submit(cloudpickle.loads, cloudpickle.dumps(value))
    weakref.finalize(value, lambda: future)  # Dask frees the data with their last future.
    return future


def run_task(signal: threading.Event, task: Callable[..., Result], *arguments: Any) -> Result:
    """Run a task as a worker does: on one core, and only until `signal` is set."""
    token = _abandoned.set(signal)
    try:
        with own_threads(most=1):
            return task(*arguments)
    finally:
        _abandoned.reset(token)


def _collect(results: Iterable[Result], total: int, label: str | None) -> list[Result]:
    """Gather the results, and show a bar once they have taken a while."""
    if not label or not _stderr_is_watched():
        return list(results)
    started, done, pending = time.monotonic(), [], iter(results)
    for result in pending:
        done.append(result)
        if len(done) < total and time.monotonic() - started > _QUIET_SECONDS:
            from tqdm import tqdm

            done.extend(tqdm(pending, desc=label, total=total, initial=len(done), leave=False))
    return done


def _stderr_is_watched() -> bool:
    """Tell whether stderr is a terminal or a notebook's cell. In a log, a bar is only clutter."""
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel.", "marimo."))
    return in_notebook or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())
