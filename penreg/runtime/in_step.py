"""Run tasks in step, so that one pass over a matrix X serves them all.

Reading a large X costs far more than multiplying it by one more vector. So each task has a thread,
which waits whenever it needs X'v. Once all are waiting, the caller forms their products together.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from penreg.arrays import Floats
from penreg.runtime.parallel import run_task, stop_if_abandoned

if TYPE_CHECKING:
    from concurrent.futures import Future

Item = TypeVar("Item")
Result = TypeVar("Result")
Multiply = Callable[[Floats], Floats]
# A task sends its index and vectors when it needs a pass, and its future when it ends.
_Requests: TypeAlias = "SimpleQueue[tuple[int, Floats] | Future[Any]]"


class _Sharing(threading.local):
    """The matrix whose passes this thread shares, and the call that waits for the next one."""

    X: object = None
    multiply: Multiply | None = None


_sharing = _Sharing()


def shared_pass(X: object) -> Multiply | None:
    """Return the call that multiplies vectors by X, if this thread shares its passes over X."""
    return _sharing.multiply if _sharing.X is X else None


@contextmanager
def out_of_step() -> Iterator[None]:
    """Let this thread make its own passes, so that it waits for no other."""
    X, _sharing.X = _sharing.X, None
    try:
        yield
    finally:
        _sharing.X = X


def run_in_step(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    X: object,
    multiply: Multiply,
    workers: int,
) -> list[Result]:
    """Return ``[task(item) for item in items]``, with up to `workers` tasks at work at a time.

    Each pass holds the vectors of every unfinished task in order, so timing changes no result.
    """
    from concurrent.futures import ThreadPoolExecutor

    requests: _Requests = SimpleQueue()
    replies: list[SimpleQueue[Floats | None]] = [SimpleQueue() for _ in items]
    turns, abandoned = threading.Semaphore(workers), threading.Event()

    def run(index: int) -> Result:
        def wait_for_pass(vectors: Floats) -> Floats:
            requests.put((index, vectors))
            turns.release()  # Another task works while this one waits.
            products = replies[index].get()
            turns.acquire()
            if products is None:  # The caller has gone, so end as after Ctrl-C.
                raise KeyboardInterrupt
            return products

        _sharing.X, _sharing.multiply = X, wait_for_pass
        with turns:
            return run_task(abandoned, task, items[index])

    pool = ThreadPoolExecutor(len(items), thread_name_prefix="penreg")
    try:
        futures = [pool.submit(run, index) for index in range(len(items))]
        for future in futures:
            future.add_done_callback(requests.put)
        waiting = _collect(requests, len(items))
        while waiting:
            stop_if_abandoned()
            _answer(waiting, multiply, replies)
            waiting = _collect(requests, len(waiting))
        return [future.result() for future in futures]
    finally:  # After an error or Ctrl-C, no task may wait for ever.
        abandoned.set()
        for reply in replies:
            reply.put(None)
        pool.shutdown(wait=False)


def _answer(
    waiting: dict[int, Floats], multiply: Multiply, replies: list[SimpleQueue[Floats | None]]
) -> None:
    """Make one pass for all the waiting tasks, and send each the products of its own vectors."""
    ends = np.cumsum([len(vectors) for vectors in waiting.values()])
    products = multiply(np.vstack(list(waiting.values())))
    for index, own in zip(waiting, np.split(products, ends[:-1]), strict=True):
        replies[index].put(own)


def _collect(requests: _Requests, running: int) -> dict[int, Floats]:
    """Wait until each running task has asked or ended, and return the vectors by task, in order."""
    asked: dict[int, Floats] = {}
    for _ in range(running):
        request = requests.get()
        if isinstance(request, tuple):
            index, vectors = request
            asked[index] = vectors
        else:
            request.result()  # Raises a failed task's error at once.
    return {index: asked[index] for index in sorted(asked)}
