"""Refuse a job that can't fit in memory before it starts."""

import math
import os
from pathlib import Path

from penreg.errors import InputError

_ALWAYS_FITS = 1 << 28
# Where Linux states a container's limit, under cgroups v2 and v1. psutil knows only the host's.
_CONTAINER_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse `job` if its `size` in bytes is more than the machine, or the container, has."""
    if size > _ALWAYS_FITS and size > (limit := _memory_limit()):
        raise _refusal(size, job, remedy, "this process", limit)


def require_worker_memory(size: float, job: str, remedy: str) -> None:
    """Refuse a Dask task that no worker of the current cluster could hold, and so would kill."""
    from dask.base import get_scheduler

    if (client := getattr(get_scheduler(), "__self__", None)) is None:  # This process will run it.
        require_memory(size, job, remedy)
    elif size > _ALWAYS_FITS:
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit or math.inf)
        if size > (limit := max(limits.values(), default=math.inf)):
            raise _refusal(size, job, remedy, "a worker", limit)


def jobs_within_memory(n_jobs: int | None, each: float) -> int | None:
    """Return `n_jobs`; or fewer, if so many tasks of `each` bytes can't be held beside one more."""
    wanted = n_jobs if n_jobs and n_jobs > 0 else os.cpu_count() or 1
    if (wanted + 1) * each <= _ALWAYS_FITS:
        return n_jobs
    room = max(int(_memory_limit() // each) - 1, 1)
    return room if room < wanted else n_jobs


def _refusal(size: float, job: str, remedy: str, holder: str, limit: float) -> InputError:
    return InputError(
        f"{job} needs about {size / 1e9:,.1f} GB of memory, and {holder} can have "
        f"{limit / 1e9:,.1f} GB. {remedy}"
    )


def _memory_limit() -> int:
    import psutil

    stated = [file.read_text().strip() for file in _CONTAINER_LIMITS if file.exists()]
    return min([psutil.virtual_memory().total, *(int(text) for text in stated if text != "max")])
