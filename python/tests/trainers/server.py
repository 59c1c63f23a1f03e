"""Runs trainers in forks of one process, since importing PyTorch takes longer than they do.

server.py SOCKET                      serves until its input ends
server.py SOCKET RANKS SCRIPT WORD... runs a trainer there, as `python` or `torchrun` would
"""

import json
import os
import socket
import sys


def train(request: dict, rank: int, port: int) -> int:  # type: ignore[type-arg]
    import runpy
    import traceback

    os.environ.update(request["environment"])
    if request["ranks"] > 1:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(request["ranks"]))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    sys.argv = request["argv"]
    try:
        from lockstep import compare

        compare.start()
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        return int(bool(ending.code))
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def answer(connection: socket.socket) -> None:
    _, (output,), _, _ = socket.recv_fds(connection, 1, 1)
    request = json.loads(connection.makefile().readline())
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    for rank in range(request["ranks"]):
        if os.fork() == 0:
            os.dup2(output, 1)
            os.dup2(output, 2)
            status = train(request, rank, port)
            sys.stdout.flush()
            os._exit(status)
    os.close(output)
    connection.send(bytes([any([os.wait()[1] for _ in range(request["ranks"])])]))  # noqa: C419


def serve(path: str) -> None:
    import gc
    import select

    import torch._dynamo
    import torch.distributed.fsdp
    import torch.distributed.optim
    import torch.distributed.tensor.parallel  # noqa: F401

    sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", ".."))
    gc.freeze()
    with socket.create_server(path, family=socket.AF_UNIX) as server:  # type: ignore[arg-type]
        print("ready", flush=True)
        while sys.stdin not in select.select([server, sys.stdin], [], [])[0]:
            with server.accept()[0] as connection:
                answer(connection)


def ask(path: str, ranks: str, *argv: str) -> int:
    ours = {key: value for key, value in os.environ.items() if key.startswith("LOCKSTEP_")}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(path)
        socket.send_fds(connection, [b"."], [sys.stdout.fileno()])
        request = {"environment": ours, "ranks": int(ranks), "argv": argv}
        connection.sendall(json.dumps(request).encode() + b"\n")
        return connection.recv(1)[0]


if __name__ == "__main__":
    sys.exit(ask(*sys.argv[1:]) if sys.argv[2:] else serve(sys.argv[1]))
