"""The command line of `python -m plant_node`, `python -m channel` and `python -m controller_node`."""

import argparse
import os
import sys

from node_core.config.overrides import parse_overrides
from node_core.config.scenario import DEFAULT_SCENARIO, Scenario
from node_core.errors import LossyloopError
from node_core.protocol.topics import DEFAULT_BROKER, DEFAULT_RUN_ID
from node_core.runtime.node_group import NodeFactory
from node_core.runtime.process import serve_node
from node_core.transport.broker import Broker
from node_core.transport.faults import BrokerError

_MAX_ERROR_LENGTH = 2000  # the line must fit in the pipe to a parent that reads it only after the exit


def run_node_command(create_node: NodeFactory, role: str) -> None:
    """Run the node of `role` with the options of `lossyloop node`, read from `sys.argv`."""
    parser = argparse.ArgumentParser(description=f"The {role} node. See `lossyloop node --help`.")
    parser.add_argument("scenario", nargs="?", default=DEFAULT_SCENARIO)
    parser.add_argument("--broker", default=os.environ.get("LOSSYLOOP_BROKER") or DEFAULT_BROKER)
    parser.add_argument("--run-id", default=os.environ.get("LOSSYLOOP_RUN_ID") or DEFAULT_RUN_ID)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--loop", action="append", default=[], metavar="NAME")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--wait-for-recorder", action="store_true")
    parser.add_argument("--supervised", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    error_stream = sys.stderr
    if arguments.supervised:  # the parent reads errors on stdout, so a user's prints go to stderr
        error_stream = os.fdopen(os.dup(1), "w", encoding="utf-8")
        os.dup2(2, 1)
    try:
        serve_node(
            create_node,
            role,
            Scenario.load(arguments.scenario, parse_overrides(arguments.set)),
            Broker.parse(arguments.broker),
            arguments.run_id,
            loop_names=arguments.loop,
            wait_for_recorder=arguments.wait_for_recorder,
            restart=arguments.again,
            supervised=arguments.supervised,
        )
    except LossyloopError as error:
        text = str(error)
        if arguments.supervised and isinstance(error, BrokerError):  # the parent raises it again
            text = f"{error.reason[: _MAX_ERROR_LENGTH // 2]}\n{error.reason_code.value}"
        print(f"error: {text[:_MAX_ERROR_LENGTH]}", file=error_stream, flush=True)
        sys.exit(error.exit_status)
