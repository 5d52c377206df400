"""The searches for the largest certified loss and the fastest certified decay of one mode."""

from collections.abc import Callable
from functools import cache

from scipy.optimize import brentq

from controller_node.synthesis.stability import compute_spectral_radius
from lossyloop.analysis.packet_limits import compute_burst_limit
from lossyloop.certification.certificate import Losses, LossLimitProof, Mode, ModeProofs, Problem, Proof
from lossyloop.certification.errors import InvalidCertificateError
from lossyloop.certification.inequality import Inequalities
from lossyloop.certification.network import build_local_model
from lossyloop.certification.region import RegionBounds
from lossyloop.certification.solver import Solver
from lossyloop.certification.verification import verify_inequalities, verify_proof

_MIN_DECREASE = 1e-7  # of E[V] in a step, relative
_LOSS_TOLERANCE = 0.002  # relative to 1/ρ(A)², which no certified loss exceeds
_DECREASE_TOLERANCE = 0.01  # relative to 1 − decay_rate
_MIN_MARGIN = 1e-12

# The solver's margin, and the proof if it passed the check. The margin is positive exactly if it did.
_Attempt = tuple[float, Proof | None]


class ProofSearch:
    """Finds proofs for one mode of a problem. Each proof that it returns has passed the check."""

    def __init__(self, problem: Problem, mode: Mode) -> None:
        self._problem, self._max_loss = problem, compute_burst_limit(mode.A)
        self._inequalities = Inequalities(mode, build_local_model(problem.network), problem.sector)
        self._solver = Solver(self._inequalities)
        self._attempt_loss = cache(lambda loss: self._attempt_proof(Losses.from_rate(loss), _MIN_DECREASE))

    def find_proofs(self) -> ModeProofs:
        """Return the proof with the fastest decay at the scenario's losses, and that of the largest loss."""
        losses = self._problem.losses
        is_independent = len(losses.loss_probabilities) == 1
        rate = float(losses.loss_probabilities[0])

        def attempt_decrease(decrease: float) -> _Attempt:
            if is_independent and decrease == _MIN_DECREASE:
                return self._attempt_loss(rate)
            return self._attempt_proof(losses, decrease)

        # While a command is lost, V grows as the plant does.
        max_decrease = 1 - rate / self._max_loss if is_independent and self._max_loss < 1 else 1.0
        fastest = None
        if max_decrease > _MIN_DECREASE:
            fastest = _find_largest_value(
                attempt_decrease, _MIN_DECREASE, max_decrease, _MIN_DECREASE, _DECREASE_TOLERANCE
            )
        start = rate if is_independent and fastest else 0.0
        return ModeProofs(fastest[1] if fastest else None, self.find_loss_limit(start))

    def find_loss_limit(self, low: float = 0.0, high: float = 1.0) -> LossLimitProof | None:
        """Return the largest certified independent loss up to `high`, or None if `low` is not certified."""
        result = _find_largest_value(
            self._attempt_loss, low, min(high, self._max_loss), _LOSS_TOLERANCE * self._max_loss, _MIN_MARGIN
        )
        return LossLimitProof(*result) if result else None

    def certifies_loss(self, loss: float) -> bool:
        """Return whether there is a proof for this rate of independent losses."""
        return self._attempt_loss(loss)[1] is not None

    def _attempt_proof(self, losses: Losses, decrease: float) -> _Attempt:
        inequalities, limits, decay_rate = self._inequalities, self._problem.input_limits, 1 - decrease
        if not losses.loss_probabilities.any() and self._has_unstable_odd_part():
            return -1.0, None
        candidate = self._solver.solve_program(losses, decay_rate)
        if candidate is None:
            return -1.0, None
        try:
            verify_inequalities(inequalities, losses, candidate.P, decay_rate, candidate.multipliers)
            region = RegionBounds(inequalities, losses, limits, candidate.P).find_region(decay_rate)
            proof = Proof(candidate.P, candidate.multipliers, decay_rate, *region)
            verify_proof(inequalities, losses, limits, proof)
        except InvalidCertificateError:
            return min(candidate.margin, -_MIN_MARGIN), None
        return max(candidate.margin, _MIN_MARGIN), proof

    def _has_unstable_odd_part(self) -> bool:
        """Test without a program: with one layer, (u(x) − u(−x))/2 is a gain, which V would also certify."""
        mode, model = self._inequalities.mode, self._inequalities.model
        if model.W[:, len(mode.A) :].any():
            return False
        return compute_spectral_radius(mode.A + mode.B @ model.compute_mean_gain()) >= 1


def _find_largest_value(
    attempt: Callable[[float], _Attempt],
    low: float,
    high: float,
    absolute_tolerance: float,
    relative_tolerance: float,
) -> tuple[float, Proof] | None:
    """Return the largest value with a proof, or None if `low` has none.

    The margin is continuous, so Brent's method needs about half as many programs as bisection.
    """
    proofs: dict[float, Proof] = {}

    @cache
    def compute_margin(value: float) -> float:
        margin, proof = attempt(value)
        if proof:
            proofs[value] = proof
        return margin

    if compute_margin(low) < 0:
        return None
    if compute_margin(high) < 0:
        brentq(compute_margin, low, high, xtol=absolute_tolerance, rtol=relative_tolerance, disp=False)
    return max(proofs), proofs[max(proofs)]


def find_worst_loss_limit(problem: Problem) -> float | None:
    """Return the largest independent loss that every mode certifies, or None.

    The mode that grows fastest comes first, so that one program usually suffices for each other mode.
    """
    worst = None
    for mode in sorted(problem.modes, key=lambda mode: compute_burst_limit(mode.A)):
        search = ProofSearch(problem, mode)
        if worst is None or not search.certifies_loss(worst):
            limit = search.find_loss_limit(high=1.0 if worst is None else worst)
            if limit is None:
                return None
            worst = limit.loss
    return worst
