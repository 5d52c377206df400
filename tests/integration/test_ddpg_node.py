"""The DDPG node, observed through a real broker's log."""

import importlib.util
import json
import re
import subprocess
import sys

import pytest
from support import Sniffer, assert_as_simulated, create_run_id, run_cli, wait_until

import lossyloop


@pytest.mark.parametrize("scenario", ["ddpg", "aqc"])  # aqc is the positive control
def test_controller_node_receives_acknowledgements_only_if_it_learns(start_mosquitto, tmp_path, scenario):
    broker = start_mosquitto("allow_anonymous true\nset_tcp_nodelay true\nlog_type all")
    run_id, run_directory = create_run_id(), tmp_path / "run"
    with Sniffer(broker, run_id) as sniffer:
        process = run_cli("run", scenario, "--broker", broker.url, "--run-id", run_id, "--out", run_directory)
        assert process.returncode == 0, process.stderr
        wait_until(lambda: any(message["k"] == 99 for message in sniffer.get_messages("observation")))
        observations = sniffer.get_messages("observation")
    log, prefix = broker.log.read_text(), f"lossyloop/v1/{run_id}/"
    (controller,) = set(re.findall(rf"Received PUBLISH from (\S+) .*'{prefix}command'", log))
    subscriptions = set(re.findall(rf": {re.escape(controller)} \d {prefix}(\S+)", log))
    received_topics = set(re.findall(rf"Sending PUBLISH to {re.escape(controller)} .*'{prefix}(\S+)'", log))
    assert "observation" in subscriptions & received_topics
    assert ("ack" in subscriptions) == ("ack" in received_topics) == (scenario == "aqc")
    assert not (subscriptions | received_topics) & {"#", "+", "state", "actuation", "telemetry"}

    # After a loss too, an observation holds only the step, the state and the constant session token.
    result = lossyloop.load(run_directory)
    assert result.summary["lost"]["injected"] > 5
    token = observations[0]["s"]
    for message in observations:
        assert message == {"k": message["k"], "x": result.x[message["k"]].tolist(), "s": token}
    assert_as_simulated(run_directory)


def test_ddpg_controller_imports_no_training_library():
    code = (
        "import json, sys, lossyloop, controller_node.nodes.lockstep; lossyloop.simulate('ddpg');"
        "print(json.dumps(list(sys.modules)))"
    )
    modules = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    runtime = "onnxruntime" if importlib.util.find_spec("onnxruntime") else "onnx"
    assert modules & {"onnxruntime", "onnx", "torch", "gymnasium"} == {runtime}
