"""Usage: soak_watch.py OUT  Watches real trainers under their launchers, beside unwatched runs."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from watching import ENVIRONMENT, SCRIPTS, run

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
TORCHRUN += ["--master-port", "29631", "--nproc-per-node"]
# Each with the share of its calls that must be judged.
COMMANDS = {
    "features": ([sys.executable, SCRIPTS / "features.py"], 0.9),
    "trainer": ([sys.executable, SCRIPTS / "trainer.py"], 0.99),
    "trainer on two ranks": ([*TORCHRUN, "2", SCRIPTS / "trainer.py"], 0.99),
    "ddp": ([*TORCHRUN, "2", SCRIPTS / "decoder.py", "ddp"], 0.99),
    "fsdp": ([*TORCHRUN, "3", SCRIPTS / "decoder.py", "fsdp"], 0.99),
    "tp": ([*TORCHRUN, "2", SCRIPTS / "decoder.py", "tp"], 0.99),
}


def check(name: str, out: Path) -> bool:
    command, least = COMMANDS[name]
    plain = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT | LOOPBACK)
    watched = run("watch", out, "--", *command, **LOOPBACK)
    calls = watched.report["calls"]
    same = plain.stdout != "" and watched.stdout == plain.stdout
    print(f"{name}: status {watched.status}, {'the same' if same else 'OTHER'} output, {calls}")
    return watched.status == 0 and same and calls["judged"] >= least * calls["seen"]


if __name__ == "__main__":
    passed = [check(name, Path(sys.argv[1], name)) for name in sys.argv[2:] or COMMANDS]
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(not all(passed))
