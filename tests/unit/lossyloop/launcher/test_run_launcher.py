"""The launcher's notices, from Python and from the command line."""

import json
import logging

from support import format_set_options, run_cli

import lossyloop

SHORT_REALTIME_RUN = {"clock.mode": "realtime", "clock.period": 0.02, "steps": 5}


def test_run_realtime_logs_notice_and_prints_nothing(caplog, capsys):
    with caplog.at_level(logging.INFO, logger="lossyloop"):
        lossyloop.run("aqc", set=SHORT_REALTIME_RUN, run_id="lab1")
    assert "--run-id lab1" in caplog.text
    assert capsys.readouterr() == ("", "")


def test_run_command_realtime_prints_notice_once_on_stderr(tmp_path):
    process = run_cli("run", "--json", *format_set_options(SHORT_REALTIME_RUN), cwd=tmp_path)
    assert json.loads(process.stdout)["status"] == "completed"
    broker_notice, notice = process.stderr.splitlines()
    assert broker_notice.startswith("broker: ")
    assert notice.startswith("to change this run: lossyloop inject --broker mqtt://127.0.0.1:")
