"""An adapter that gives the answers which release 0.1.0's PyTorch adapter gave, from released/.

It answers only a job that says all that the recorded one said, and has the same tensors.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

RELEASED = Path(__file__).resolve().parent / "released"


def contains(new: Any, old: Any) -> bool:
    """Objects may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return type(new) is type(old) and bool(new == old)


def answer(folder: Path) -> str:
    job = json.loads((folder / "job.json").read_text())
    tensors = (folder / "tensors.safetensors").read_bytes()
    for recording in (RELEASED / "single", RELEASED / "split"):
        same_job = contains(job, json.loads((recording / "job.json").read_text()))
        if same_job and tensors == (recording / "tensors.safetensors").read_bytes():
            shutil.copy(recording / "trace.safetensors", folder)
            return (recording / "answer.json").read_text()
    return json.dumps({"status": "failed", "message": "the release sent no such job"}) + "\n"


if __name__ == "__main__":
    print((RELEASED / "greeting.json").read_text(), end="", flush=True)
    for line in sys.stdin:
        print(answer(Path(line.rstrip("\n"))), end="", flush=True)
