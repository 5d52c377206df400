"""The largest certified loss of a trained policy, on each plant that it was trained on."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lossyloop.training.cases import TrainingCase
from node_core.errors import BadInput


@dataclass(frozen=True)
class CertifiedLoss:
    """The result of the search for a certificate on one plant.

    Attributes
    ----------
    plant : str
        The plant's name, as in `TrainingCase`.
    loss : float or None
        The largest certified probability of independent loss. None if there is no certificate.
    reason : str or None
        Why no search was made, if certificates do not cover this loop or graph.
    """

    plant: str
    loss: float | None
    reason: str | None = None


def find_certified_losses(policy: bytes, cases: Sequence[TrainingCase]) -> list[CertifiedLoss] | None:
    """Certify the ONNX graph `policy` on each distinct plant. Return None without the extra `certify`."""
    from lossyloop.certification.dependencies import is_solver_installed

    if not is_solver_installed():
        return None
    from lossyloop.certification.api import find_certified_loss

    # A plant's last case has its highest loss.
    scenarios = {case.plant: case.task.scenario for case in cases}
    results = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "policy.onnx"
        path.write_bytes(policy)
        overrides = {"controller.K": None, "controller.kind": "ddpg", "controller.policy": path}
        for plant, scenario in scenarios.items():
            try:
                results.append(CertifiedLoss(plant, find_certified_loss(scenario, set=overrides)))
            except BadInput as error:
                results.append(CertifiedLoss(plant, None, str(error).replace(str(path), "the policy")))
    return results
