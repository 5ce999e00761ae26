"""Refuse a job that can't fit in memory before it starts."""

from penreg.errors import InputError

_ALWAYS_FITS = 1 << 28


def require_memory(size: float, job: str, remedy: str) -> None:
    """Refuse `job` if its `size` in bytes is more than the machine has."""
    if size <= _ALWAYS_FITS:
        return
    import psutil

    if size > (limit := psutil.virtual_memory().total):
        raise InputError(
            f"{job} needs about {size / 1e9:,.1f} GB of memory, and this machine has "
            f"{limit / 1e9:,.1f} GB. {remedy}"
        )
