"""A worker process of `pool`: it reads batches from stdin, and writes progress and results to stdout."""

import os
import pickle
import signal
import sys

from lossyloop.sweeps.batches import BatchResult, simulate_batch
from node_core.errors import LossyloopError


def main() -> None:
    """Simulate batches until the parent closes either pipe or exits."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    message_pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a user's class may print

    def send_message(message: float | BatchResult | LossyloopError) -> None:
        pickle.dump(message, message_pipe)
        message_pipe.flush()

    try:
        while True:
            batch = pickle.load(sys.stdin.buffer)
            try:
                send_message(simulate_batch(batch, lambda _, fraction: send_message(fraction)))
            except LossyloopError as error:
                send_message(error)
    except (EOFError, BrokenPipeError):
        os._exit(0)


if __name__ == "__main__":
    main()
