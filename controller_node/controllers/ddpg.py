"""A trained policy as the controller (Wafi and Siami, section 3). `lossyloop.training` trains one.

It does not learn at run time, so it receives no acknowledgements and has no information about losses.
"""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np

from controller_node.controllers.base import Controller, StepContext
from controller_node.policy import Policy
from node_core.batch_math import Array
from node_core.config.controller_config import ControllerConfig
from node_core.config.fields import File, Flag, WithKeyword
from node_core.config.scenario import BUNDLED_DIRECTORY
from node_core.context import RunContext
from node_core.limits import MAX_POLICY_BYTES
from node_core.model import Model

BUNDLED_POLICY = BUNDLED_DIRECTORY / "ddpg.onnx"
_TRAINING_HINT = "train one with `lossyloop train SCENARIO`, and set controller.policy to its file"


class DDPGConfig(ControllerConfig, frozen=True, kw_only=True):
    """A trained neural policy.

    Attributes
    ----------
    policy
        An ONNX file, or "bundled". The default is the bundled policy, if it was trained on the nominal
        A and B.
    zero_at_origin
        Whether to subtract the policy's output at x = 0, so that the origin is an equilibrium.
    """

    allows_acks: ClassVar[bool] = False

    policy: Annotated[Path | Literal["bundled"] | None, WithKeyword("bundled", File(MAX_POLICY_BYTES))] = None
    zero_at_origin: Annotated[bool, Flag()] = True


class DDPG(Controller):
    """The static state feedback u = μ(x) − μ(0)."""

    config_type = DDPGConfig

    def __init__(self, config: DDPGConfig, context: RunContext, model: Model) -> None:
        self._policy = policy = Policy(config.policy if isinstance(config.policy, Path) else BUNDLED_POLICY)
        self.resolved_config = msgspec.structs.replace(config, policy=policy.path)
        location, is_same_model = context.get_location("controller.policy"), _was_trained_on(policy, model)
        if config.policy is None and not is_same_model:
            location.raise_error(
                f"is missing, and the bundled policy was trained on another plant; {_TRAINING_HINT} "
                '(or to "bundled" to use that policy anyway)'
            )
        if mismatch := _describe_mismatch(policy, model):
            location.raise_error(f"does not match the plant: {policy.path.name} {mismatch}; {_TRAINING_HINT}")
        policy.check_determinism(context.batch_size)

        offset = policy(np.zeros((1, model.n)))
        self._offset = offset if config.zero_at_origin and offset.any() else None
        self._notes = []
        if policy.metadata and not is_same_model:
            self._notes.append("The policy was trained on another A or B.")
        if policy.metadata.get("stabilizes") is False:
            self._notes.append("The policy did not stabilize the plant that it was trained on.")

    def act(self, step: StepContext) -> Array:
        """Return μ(x), minus μ(0) under `zero_at_origin`."""
        u = self._policy(step.x)
        return u if self._offset is None else u - self._offset

    def build_report(self) -> dict[str, Any]:
        """Return the warnings that follow from the policy's metadata."""
        return {"notes": self._notes} if self._notes else {}


def _describe_mismatch(policy: Policy, model: Model) -> str | None:
    if policy.n != model.n:
        return f"takes {policy.n} state(s), expected {model.n}"
    input_count = policy(np.zeros((1, model.n))).shape[1]
    if input_count != model.m:
        return f"returns {input_count} input(s), expected {model.m}"
    if policy.metadata.get("continuous", model.continuous) != model.continuous:
        actual, expected = ("discrete", "continuous") if model.continuous else ("continuous", "discrete")
        return f"was trained on a plant in {actual} time, expected {expected} time"
    return None


def _was_trained_on(policy: Policy, model: Model) -> bool:
    training_model = [policy.metadata.get(key) for key in ("continuous", "A", "B")]
    return training_model == [model.continuous, model.A.tolist(), model.B.tolist()]
