"""`certify` and `check_certificate`: proofs of mean-square stability for a scenario's controller."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lossyloop.certification.binding import bind_problem
from lossyloop.certification.certificate import (
    FORMAT_VERSION,
    Certificate,
    check_new_file,
    read_certificate,
)
from lossyloop.certification.dependencies import require_solver
from lossyloop.certification.errors import InvalidCertificateError
from lossyloop.certification.extraction import extract_problem
from lossyloop.certification.result import Certification, build_certification
from lossyloop.certification.verification import verify_modes
from lossyloop.formatting.progress import show_progress
from lossyloop.simulation.loop import Loop
from node_core.config.scenario import Scenario, ScenarioSource

_DEFAULT_SCENARIO = "ddpg"


def certify(
    scenario: ScenarioSource = _DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Certification:
    """Search for a proof that a policy or a linear gain is mean-square stable, in each mode of the plant.

    Parameters
    ----------
    scenario : str, path, mapping or Scenario
        A bundled scenario's name, a TOML file, a run directory, or the scenario itself.
    set : mapping, optional
        Overrides by dotted key, such as ``{"controller.policy": "policy.onnx"}``.
    out : str or path, optional
        A new JSON file for the certificate.
    progress : bool
        Whether to show a progress bar on a terminal.

    Returns
    -------
    Certification
        The verdict at the scenario's losses, and the largest certified loss. A loop that is not certified
        may still be stable.

    Raises
    ------
    BadInput
        If the scenario is invalid, `out` exists, or the loop or the policy has a feature that a certificate
        does not model.
    LossyloopError
        If the extra `certify` is not installed.
    """
    if out is not None:
        check_new_file(Path(out))
    loop = _build_loop(scenario, set)
    require_solver()
    problem = extract_problem(loop)
    # Importing CVXPY takes a second, so it follows all validation.
    from lossyloop.certification.search import ProofSearch

    proofs = []
    with show_progress("certifying", len(problem.modes), enabled=progress) as update_progress:
        for index, mode in enumerate(problem.modes):
            update_progress(index, f"mode {index}")
            proofs.append(ProofSearch(problem, mode).find_proofs())
    certification = build_certification(loop, Certificate(FORMAT_VERSION, problem, proofs))
    if out is not None:
        certification.save(out)
    return certification


def check_certificate(
    path: str | os.PathLike[str],
    scenario: ScenarioSource = _DEFAULT_SCENARIO,
    *,
    set: Mapping[str, Any] | None = None,
) -> Certification:
    """Check a certificate file against a scenario, with NumPy alone. It needs no solver.

    Parameters
    ----------
    path : str or path
        A file that `certify` wrote.
    scenario : str, path, mapping or Scenario
        The scenario that the certificate must be about.
    set : mapping, optional
        Overrides by dotted key.

    Returns
    -------
    Certification
        What the file proves. Read `certified`: a valid file can have a mode without a proof.

    Raises
    ------
    BadInput
        If the file is not a certificate, or the scenario is invalid or not modelled.
    LossyloopError
        If the certificate is for another policy, plant, quantizer or loss process, or a proof does not hold.
    """
    stored, loop = read_certificate(Path(path)), _build_loop(scenario, set)
    try:
        problem = bind_problem(stored.problem, loop)
        verify_modes(problem, stored.modes)
    except InvalidCertificateError as error:
        raise InvalidCertificateError(f"{path} fails the check: {error}") from None
    return build_certification(loop, Certificate(FORMAT_VERSION, problem, stored.modes))


def find_certified_loss(scenario: ScenarioSource, *, set: Mapping[str, Any] | None = None) -> float | None:
    """Return only `Certification.certified_loss`, with fewer programs. It raises as `certify` does."""
    loop = _build_loop(scenario, set)
    require_solver()
    problem = extract_problem(loop)
    from lossyloop.certification.search import find_worst_loss_limit

    return find_worst_loss_limit(problem)


def _build_loop(scenario: ScenarioSource, overrides: Mapping[str, Any] | None) -> Loop:
    return Loop(Scenario.load(scenario, overrides), needs_model=True)
