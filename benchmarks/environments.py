"""Where contestants run. Running this module installs the peers in ``.bench/``."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".bench"
WORKERS = Path(__file__).resolve().parent / "workers"

VENVS = {
    "sklearn": ["scikit-learn"],
    "adelie": ["adelie", "numpy<2"],
    "skglm": ["skglm", "scikit-learn<1.8"],
    "classo": ["c-lasso", "matplotlib", "pandas"],
    "highs": ["highspy", "scipy"],
    "pycasso": ["pycasso", "scipy"],
    "sortedl1": ["sortedl1"],
    "glum": ["glum"],
    "hidimstat": ["hidimstat", "packaging"],
    "daskml": ["dask-ml"],
}
R_PACKAGES = ["r-glmnet", "r-domc", "r-jsonlite", "r-quantreg", "r-leaps", "r-survival", "r-stabs"]
RELEASE_NAME, RELEASE_COMMIT = "penreg 0.1.0", "4c63db8"
#: The folder that holds the package, for each version of penreg. Both run in this interpreter.
SOURCES = {"penreg": ROOT, "release": HOME / "release"}


def worker_command(environment: str) -> list[str]:
    """The command that starts a worker."""
    if environment == "r":
        return [str(HOME / "r/bin/Rscript"), "--vanilla", str(WORKERS / "worker.R")]
    python = sys.executable if environment in SOURCES else HOME / environment / "bin/python"
    return [str(python), str(WORKERS / "worker.py")]


def process_variables(environment: str) -> dict[str, str]:
    """The variables of a process that imports this environment's penreg, whichever is installed."""
    if environment not in SOURCES:
        return dict(os.environ)
    folders = os.pathsep.join(map(str, [SOURCES[environment], ROOT]))
    return os.environ | {"PYTHONPATH": folders, "PYTHONSAFEPATH": "1"}


def is_installed(environment: str) -> bool:
    return environment == "penreg" or _receipt(environment).exists()


def _receipt(environment: str) -> Path:
    return HOME / environment / "installed.txt"


def _install(environment: str, packages: list[str], commands: list[list]) -> None:
    """Run the commands unless these very packages are there; a failure only drops this peer."""
    receipt, wanted = _receipt(environment), "\n".join(packages)
    if receipt.exists() and receipt.read_text() == wanted:
        return
    print(f"Installing {', '.join(packages)} in .bench/{environment}", flush=True)
    shutil.rmtree(receipt.parent, ignore_errors=True)
    if all(subprocess.run(command).returncode == 0 for command in commands):
        receipt.write_text(wanted)
    else:
        print(f"Could not install .bench/{environment}: the benchmark goes on without it.")


def install_release() -> None:
    """Unpack the release's package, and the results that name the jobs it had."""
    archive, parts = HOME / "release.tar", ["penreg", "benchmarks/results.json"]
    commands = [
        ["mkdir", "-p", SOURCES["release"]],
        ["git", "-C", ROOT, "archive", "-o", archive, RELEASE_COMMIT, *parts],
        ["tar", "-xf", archive, "-C", SOURCES["release"]],
    ]
    _install("release", [f"{RELEASE_NAME} ({RELEASE_COMMIT})"], commands)


def install() -> None:
    install_release()
    for name, packages in VENVS.items():
        venv = HOME / name
        pip = [venv / "bin/python", "-m", "pip", "install", "-q", "--disable-pip-version-check"]
        _install(name, packages, [[sys.executable, "-m", "venv", venv], [*pip, *packages]])

    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if conda:
        create = [conda, "create", "-qy", "-p", HOME / "r", "--override-channels", "-c"]
        _install("r", R_PACKAGES, [[*create, "conda-forge", *R_PACKAGES]])
    elif not is_installed("r"):
        print("R needs micromamba, mamba or conda, and none is on PATH: going on without glmnet.")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


if __name__ == "__main__":
    install()
