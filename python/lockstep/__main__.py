"""The `lockstep` command of the Python package: the program, using this Python's PyTorch."""

import os
import signal
import sys

from . import program


def main() -> None:
    os.environ.setdefault("LOCKSTEP_PYTHON", sys.executable)
    # Python ignores these two, and a watched command would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program(), ["lockstep", *sys.argv[1:]])


if __name__ == "__main__":
    main()
