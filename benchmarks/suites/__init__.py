"""One file to a suite. Each lists its races and probes in ``JOBS``."""
