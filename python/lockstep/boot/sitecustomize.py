"""Starts lockstep's agent in each Python process of a user's command, once it has imported torch.

The launcher puts this folder first on PYTHONPATH. The folder then leaves sys.path, the user's own
sitecustomize runs, and the package is loaded by its path under a private name. So nothing is
installed, and the user may have any `lockstep` of their own.
"""

import importlib
import importlib.machinery
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "_lockstep_agent"
OLDEST_TORCH = (2, 8)
OLDEST_PYTHON = (3, 9)


def refuse(sentence: str) -> None:
    path = os.path.join(os.environ["LOCKSTEP_FOLDER"], str(os.getpid()) + ".refused")
    with open(path, "w") as file:
        file.write(sentence + "\n")


def start_agent() -> None:
    if not os.path.isdir(os.environ["LOCKSTEP_FOLDER"]):  # This process has outlived lockstep.
        return
    version = str(getattr(sys.modules["torch"], "__version__", "0.0"))
    if tuple(int(part) for part in version.split(".")[:2]) < OLDEST_TORCH:
        refuse(f"lockstep needs PyTorch 2.8 or later, and {sys.executable} has {version}")
    elif sys.version_info < OLDEST_PYTHON:
        refuse(f"lockstep needs Python 3.9 or later, and {sys.executable} is older")
    else:
        importlib.import_module(PACKAGE + "." + os.environ["LOCKSTEP_AGENT"]).start()


def await_torch() -> None:
    spec = importlib.machinery.ModuleSpec(PACKAGE, None, is_package=True)
    package = type(sys)(PACKAGE)
    package.__spec__, package.__package__ = spec, PACKAGE
    package.__path__ = spec.submodule_search_locations = [os.path.dirname(FOLDER)]
    sys.modules[PACKAGE] = package
    importlib.import_module(PACKAGE + ".imports").after_import("torch", start_agent)


def run_users_sitecustomize() -> None:
    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
if os.environ.get("LOCKSTEP_AGENT") and os.environ.get("LOCKSTEP_FOLDER"):
    await_torch()
run_users_sitecustomize()
