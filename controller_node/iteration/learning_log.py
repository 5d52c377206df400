"""The learning history and exploration cost of the first run of a batch, for its summary."""

import math
from collections import deque
from typing import Any

import numpy as np

from controller_node.iteration.non_convergence import NonConvergenceReason, describe_non_convergence
from controller_node.iteration.offline import MAX_HISTORY_STATES
from controller_node.synthesis.stability import describe_dominant_pole
from node_core.batch_math import Array
from node_core.model import Model

_MAX_HISTORY_LENGTH = 200  # bounds the summary of a run that relearns many times
_DIVERGED_STATE_RATIO = 20  # neither probing nor a stable transient usually increases the state this much


class LearningLog:
    """Records learning episodes. One starts with the run, and another whenever the plant changes.

    Attributes
    ----------
    exploration_cost : float
        The sum over the completed episodes.
    """

    def __init__(self, model: Model, method: str) -> None:
        self._model, self._method = model, method
        self._history: deque[dict[str, Any]] = deque(maxlen=_MAX_HISTORY_LENGTH)
        self._iteration_count = self._completed_episodes = self._step_count = 0
        self._initial_growth_rate: float | None = None  # of the closed loop with K0, if it is unstable
        self._B_corrected = self._has_reliable_fit = False
        self._max_state_ratio = 0.0  # before the first reliable fit
        self.exploration_cost = 0.0
        # Of the current episode:
        self._moments = np.zeros((model.n + model.m, model.n + model.m))  # Σ (x, u)(x, u)ᵀ
        self._command_count = self._transition_count = 0

    def record_command(self, x: Array, operating_range: float) -> None:
        """Count a learning step with the observation x."""
        if not self._has_reliable_fit and operating_range:
            self._max_state_ratio = max(self._max_state_ratio, math.hypot(*x.tolist()) / operating_range)
        self._step_count += 1
        self._command_count += 1

    def record_transition(self, x: Array, applied_input: Array, x_next: Array) -> None:
        """Add an acknowledged learning step to the moments that determine the exploration cost."""
        mean_state = (x + x_next) / 2 if self._model.continuous else x
        z = np.concatenate((mean_state, applied_input))
        self._moments += z[:, None] * z
        self._transition_count += 1

    def record_iteration(self, k: int, P: Array, K: Array) -> None:
        """Record that the evaluation of K at step k gave P."""
        self._iteration_count += 1
        if self._model.n <= MAX_HISTORY_STATES and np.isfinite(P).all() and np.isfinite(K).all():
            self._history.append({"step": k, "P": P.tolist(), "K": K.tolist()})

    def record_reliable_fit(self, initial_growth_rate: float, B: Array) -> None:
        """Record a fit's B, and the growth rate of its closed loop with K0."""
        self._has_reliable_fit = True
        self._B_corrected = not np.array_equal(B, self._model.B)
        if not self._completed_episodes:
            self._initial_growth_rate = initial_growth_rate if initial_growth_rate >= 0 else None

    def end_episode(self, K: Array, P: Array, B: Array) -> None:
        """Add the episode's regret relative to its final gain K, whose value matrix is P.

        Each step adds eᵀSe, where e = u + Kx. Unacknowledged steps count as the mean of the others.
        """
        model = self._model
        S = model.R * model.period if model.continuous else model.R + B.T @ P @ B
        error_map = np.hstack([K, np.eye(len(K))])
        recorded_fraction = min(1.0, self._transition_count / max(self._command_count - 1, 1)) or 1.0
        regret = float(np.trace(S @ error_map @ self._moments @ error_map.T)) / recorded_fraction
        if np.isfinite(regret):
            self.exploration_cost += max(regret, 0.0)
        self._moments[:] = self._command_count = self._transition_count = 0
        self._completed_episodes += 1

    def build_report(
        self, *, is_learning: bool, reason: NonConvergenceReason, gain_error: float, end_step: int, P: Array
    ) -> dict[str, Any]:
        """Return the summary's `learning` and `notes`, given the learner's final state."""
        converged = reason == NonConvergenceReason.NONE
        if converged:
            status = "converged"
        elif is_learning:
            status = "learning"
        else:
            status = "stopped"
        return {
            "learning": {
                "method": self._method,
                "status": status,
                "converged": converged,
                "obstacle": None if converged else reason.name.lower(),
                "converged_at": end_step if converged else None,
                "gain_error": gain_error if np.isfinite(gain_error) else None,
                "episodes": self._completed_episodes + int(is_learning),
                "iterations": self._iteration_count,
                "steps": self._step_count,
                "exploration": self.exploration_cost if self._completed_episodes else None,
                "P": P.tolist() if converged else None,
                "history": list(self._history),
            },
            "notes": self._build_notes(is_learning, reason),
        }

    def _build_notes(self, is_learning: bool, reason: NonConvergenceReason) -> list[str]:
        notes = []
        diverged = self._max_state_ratio > _DIVERGED_STATE_RATIO and not self._has_reliable_fit
        if self._initial_growth_rate is not None:
            pole = describe_dominant_pole(self._initial_growth_rate, continuous=self._model.continuous)
            notes.append(
                f"controller.K0 does not stabilize the plant: the fitted closed loop has {pole}. "
                "The loop was unstable until a stabilizing gain was applied."
            )
        elif diverged:
            notes.append(
                f"The state norm grew by a factor of {self._max_state_ratio:.3g} before the first reliable "
                "fit: probably controller.K0 does not stabilize the plant at this period, loss and delay. "
                "Change controller.K0, or reduce clock.period, the loss or the delay."
            )
        if self._B_corrected:
            notes.append("The data contradict the nominal B, so B was learned too.")
        if reason != NonConvergenceReason.NONE and not diverged:
            status = "has not converged yet" if is_learning else "stopped without converging"
            notes.append(f"Learning {status}: {describe_non_convergence(reason, self._method)}.")
        return notes
