"""The reproduced claims, against the published values and docs/reproduction.md."""

import json
import sys

import numpy as np
import pytest
from support import ROOT, run_cli

import lossyloop
from lossyloop import BadInput
from lossyloop.reproduction import sami, wafi_siami


def assert_claims_match_docs(claims):
    lines = (ROOT / "docs/reproduction.md").read_text(encoding="utf-8").splitlines()
    for claim in claims:
        (row,) = (line for line in lines if f"| {claim['published']} |" in line)
        assert row.endswith("| agrees |" if claim["agrees"] else "| **differs** |"), claim


def test_reproduce_thesis_matches_published_values(tmp_path):
    report = json.loads(run_cli("reproduce", "thesis", "--json", "--out", tmp_path).stdout)
    assert report == json.loads((tmp_path / "claims.json").read_text())
    figures = {f"figure-4.{number}.png" for number in range(1, 8)} | {"grid-world.png"}
    assert {file.name for file in tmp_path.glob("*.png")} == figures
    agreeing_sources = (
        "Figure 4.1",
        "Figure 4.2",
        "Section 4.2",
        "Figure 4.3",
        "Figure 4.4",
        "Figure 4.5",
        "Figure 2.5",
    )
    assert [claim["agrees"] for claim in report["claims"] if claim["source"] in agreeing_sources] == [
        True
    ] * 7
    assert_claims_match_docs(report["claims"])
    second_run = run_cli("reproduce", "thesis", "--out", tmp_path)
    assert second_run.returncode == 2 and "not an empty directory" in second_run.stderr


def test_reproduce_paper_without_torch_reports_skipped_training(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    result = lossyloop.reproduce("paper")
    assert set(result.figures) == {"figure-5", "figure-6", "table-1"}
    assert len(result.left_out) == 1 and "[train]" in result.left_out[0]
    table = dict(
        zip(result.tables["table-1"].header, zip(*result.tables["table-1"].rows, strict=True), strict=True)
    )
    assert [cell.startswith("0%") for cell in table["DDPG"]] == [False] * 2 + [True] * 18
    assert set(table["DDPG certified loss"][1:] + table["The same, no quantizer"][2:]) == {"none"}
    assert float(table["The same, no quantizer"][1]) == pytest.approx(0.188, abs=0.02)
    for name, row_count in (("figure-5", len(wafi_siami.SWITCH_STEPS)), ("figure-6", 3)):
        assert len(result.tables[f"{name}-paper-networks"].rows) == row_count
        assert any("paper preset" in axes.get_ylabel() for axes in result.figures[name].axes)
    assert all(cell.startswith(("100%", "99%")) for cell in table["AQC"] + table["AC"])
    assert int(table["AQC, j from -10"][-1].partition("%")[0]) < 90
    assert_claims_match_docs(result.as_dict()["claims"])
    at_highest_loss = {
        row[0]: float(row[-1].partition("%")[0]) for row in result.tables["figure-6-baselines"].rows
    }
    assert at_highest_loss["DDPG"] < 1 and at_highest_loss["LQR for α = 1.5"] < 1
    assert at_highest_loss["LQR for α = 2"] > 95


def test_ddpg_high_loss_grows_from_tiny_state_only_with_switch():
    overrides = {"controller.kind": "ddpg", "channel.actuator.loss": 0.55, "steps": 400}
    overrides["plant.x0"] = {"uniform": 1e-25}  # the policy's output bound is never reached
    for switch, expected in (({}, 0), ({"plant.switch": None}, 1)):
        sweep = lossyloop.sweep("aqc", set=overrides | switch, runs=200, tolerance=1e-25)
        assert sweep.cells["converged"][0] == pytest.approx(expected, abs=0.05)


@pytest.mark.xdist_group("torch")
def test_reproduce_table_1_with_trained_seed_counts_stable_policies(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    monkeypatch.setattr(wafi_siami, "ALPHAS", (1, 2, 3, 20))
    table = lossyloop.reproduce("table-1", seeds=1).tables["table-1"]
    seed_counts = [row[table.header.index("DDPG seeds")] for row in table.rows]
    assert [row[0] for row in table.rows] == ["1", "2", "3", "20"]
    assert seed_counts[1:] == ["1 of 1", "0 of 1", "0 of 1"]
    assert "DDPG certified loss" not in table.header


def test_reproduce_altered_published_values_disagrees(monkeypatch):
    monkeypatch.setattr(sami, "PUBLISHED_UTILITIES", sami.PUBLISHED_UTILITIES + np.eye(3, 4) / 1000)
    assert [claim.agrees for claim in lossyloop.reproduce("grid-world").claims] == [False]


def test_reproduce_misspelled_name_suggests_name_and_creates_no_directory(tmp_path):
    with pytest.raises(BadInput, match="did you mean 'figure-5'"):
        lossyloop.reproduce("figure5", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
