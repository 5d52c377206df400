"""Checking a certificate file, and the command."""

import hashlib
import json
import sys
from functools import reduce
from operator import getitem

import numpy as np
import pytest
import tomli_w

pytest.importorskip("cvxpy")

from certification_support import build_gain_scenario, build_policy_scenario, write_policy
from support import run_cli

import lossyloop
from lossyloop import BadInput, LossyloopError
from lossyloop.certification.errors import InvalidCertificateError

PROOF = ("modes", 0, "scenario")


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    directory = tmp_path_factory.mktemp("certificate")
    scenario = build_policy_scenario(write_policy(directory / "policy.onnx"), loss=0.1)
    result = lossyloop.certify(scenario, out=directory / "certificate.json")
    return directory / "certificate.json", scenario, result


@pytest.mark.parametrize("missing_modules", [("cvxpy", "clarabel"), ("cvxpy", "clarabel", "onnx")])
def test_check_certificate_without_solver_gives_same_result(issued, monkeypatch, missing_modules):
    path, scenario, result = issued
    for name in missing_modules:
        monkeypatch.setitem(sys.modules, name, None)
    assert result.certified and lossyloop.check_certificate(path, scenario).as_dict() == result.as_dict()
    assert (
        result.as_dict()["policy_sha256"]
        == hashlib.sha256(path.with_name("policy.onnx").read_bytes()).hexdigest()
    )
    with pytest.raises(LossyloopError, match=r"cvxpy, clarabel.*\[certify\]"):
        lossyloop.certify(scenario)


@pytest.mark.parametrize(
    ("keys", "modify", "message"),
    [
        ((*PROOF, "P"), lambda P: (np.array(P) * [[1, 0], [0, 0.01]]).tolist(), "matrix inequality"),
        ((*PROOF, "P"), lambda P: (-np.array(P)).tolist(), "not positive definite"),
        ((*PROOF, "P"), lambda P: [[[0, 0], [0, 0]]], "not positive definite"),
        ((*PROOF, "P"), lambda P: [[[1e308, 0], [0, 1e308]]], "positive definite|matrix inequality"),
        ((*PROOF, "P"), lambda P: [[[1]]], "shape"),
        ((*PROOF, "decay_rate"), lambda rate: 0.9 * rate, "matrix inequality"),
        ((*PROOF, "decay_rate"), lambda rate: 1.5, "decay_rate=1.5"),
        ((*PROOF, "region_level"), lambda level: 1.1 * level, "region_level"),
        ((*PROOF, "region_level"), lambda level: None, "region_level=None"),
        ((*PROOF, "region_decay_rate"), lambda rate: 2, "region_decay_rate"),
        ((*PROOF, "multipliers"), lambda values: [], "0 multipliers"),
        ((*PROOF, "multipliers", 0, "N", 0, 1), lambda value: -1e-9, "negative entry"),
        (("modes", 0, "limit", "loss"), lambda loss: loss + 0.01, "matrix inequality"),
        (("modes",), lambda modes: [], "0 mode"),
        (("problem", "modes", 0, "A", 1, 0), lambda value: -1.4, "another plant"),
        (("problem", "network", "output", 0, 0), lambda value: value + 0.01, "another gain or network"),
        (("problem", "policy_sha256"), lambda digest: "0" * 64, "another policy file"),
    ],
)
def test_check_certificate_tampered_file_fails(issued, tmp_path, keys, modify, message):
    path, scenario, _ = issued
    document = json.loads(path.read_text())
    parent = reduce(getitem, keys[:-1], document)
    parent[keys[-1]] = modify(parent[keys[-1]])
    (tmp_path / "tampered.json").write_text(json.dumps(document))
    with pytest.raises(InvalidCertificateError, match=message):
        lossyloop.check_certificate(tmp_path / "tampered.json", scenario)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("plant.A.1.0", -1.51, "another plant"),
        ("plant.input_limit", 1, "another input limit"),
        ("channel.actuator.loss", 0.2, "another loss process"),
        ("channel.actuator.quantizer", "adaptive-log", "another quantizer"),
        ("controller.policy", "bundled", "another policy file"),
    ],
)
def test_check_certificate_other_scenario_fails(issued, key, value, message):
    with pytest.raises(InvalidCertificateError, match=message):
        lossyloop.check_certificate(issued[0], issued[1], set={key: value})


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 2}'])
def test_check_certificate_other_content_is_refused(tmp_path, content):
    (tmp_path / "file.json").write_text(content)
    with pytest.raises(BadInput, match=r"not a certificate file|format=2"):
        lossyloop.check_certificate(tmp_path / "file.json")


def test_certify_existing_output_file_is_kept(issued):
    path, scenario, _ = issued
    content = path.read_bytes()
    with pytest.raises(BadInput, match="already exists"):
        lossyloop.certify(scenario, out=path)
    assert path.read_bytes() == content


def test_certify_command_two_modes_reports_each_and_checks_file(tmp_path):
    scenario, certificate = tmp_path / "loop.toml", tmp_path / "certificate.json"
    switch = [{"step": 20, "A": [[0, 1], [-3, 0.5]]}]
    scenario.write_text(tomli_w.dumps(build_gain_scenario(plant={"switch": switch}, loss=0.1)))
    report = json.loads(run_cli("certify", scenario, "--json", "--out", certificate).stdout)
    assert (report["certified"], report["certified_loss"]) == (False, None)
    assert [mode["certified"] for mode in report["modes"]] == [True, False]
    checked = run_cli("certify", scenario, "--check", certificate)
    assert checked.returncode == 0 and "not certified at a loss of 0.1 in mode 1" in checked.stdout
