"""The design and the choice of sector that AQC and DDPG share (Wafi and Siami, section 2)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from controller_node.synthesis.riccati import solve_discrete_riccati
from node_core.batch_math import Array, LinearMap, compute_dot_product, multiply_matrix_vector
from node_core.config.controller_config import ControllerConfig
from node_core.errors import BadInput
from node_core.model import Model

_HALF = np.array(0.5)  # NumPy would convert a Python float at every step
_COARSEST_LEVEL = 50
_FINEST_LEVEL = -150  # 1 + 3·1.3ʲ is 1.0 in floating point well before this, so lower j add nothing
_MAX_GRAM_ENTRY = 1e300  # keeps the eigenvalue solver's input finite


@dataclass(frozen=True)
class AQCDesign:
    """All that the adaptive controller knows of the plant."""

    P: Array
    A_s: Array
    B: Array

    def predict_state(self, K: Array, x: Array, v: Array) -> Array:
        """Return A_s·x + B(v − Kx): the next state of the plant that the gain K of u = +Kx would match."""
        return self._transition(x, v - multiply_matrix_vector(K, x))

    @cached_property
    def _transition(self) -> LinearMap:
        return LinearMap(np.hstack([self.A_s, self.B]))


def compute_aqc_design(model: Model) -> AQCDesign:
    """Solve the Riccati equation with R = I and no input weight for P, and A_s = Ã − B(BᵀPB)⁻¹BᵀPÃ."""
    model.require_matrices("adaptive quantized control")
    nominal = model.discretize_model()
    if np.linalg.matrix_rank(nominal.B) < model.m:
        raise BadInput("adaptive quantized control needs independent inputs: B must have full column rank")
    P, K = solve_discrete_riccati(nominal.A, nominal.B, np.eye(model.n), np.zeros((model.m, model.m)))
    return AQCDesign(P, nominal.A - nominal.B @ K, nominal.B)


class SectorRule:
    """Chooses the coarsest sector [1, M₂] under which a gain still satisfies (2.14)."""

    def __init__(self, config: ControllerConfig, model: Model) -> None:
        self._model, self._fixed_sector = model, config.sector
        finest = _FINEST_LEVEL if config.finest_level is None else max(config.finest_level, _FINEST_LEVEL)
        # M₂ = 1 + 3·1.3ʲ, from coarse to fine, each with the largest λ_max(KᵀBᵀPBK) that it allows.
        levels = 1 + 3 * 1.3 ** np.arange(_COARSEST_LEVEL, finest - 1, -1.0)
        levels = levels[max(0, int((levels >= config.max_sector).sum()) - 1) :]
        with np.errstate(divide="ignore"):
            self._max_eigenvalues = ((1 - config.gamma) / (2 * ((levels - 1) / (levels + 1)) ** 2))[:-1]
        self._levels = np.minimum(levels, config.max_sector)

    def prepare_design(self) -> None:
        """Compute the design now, and raise `BadInput` if the model does not allow it."""
        if self._fixed_sector is None:
            self._cholesky_factor  # noqa: B018

    def choose_sector(self, K: Array | None, x: Array, u: Array) -> Array:
        """Return M₂ for each run, of shape (batch, 1). A law with no gain has K = uxᵀ/xᵀx, and 0 at x = 0."""
        if self._fixed_sector is not None:
            return np.full((len(x), 1), self._fixed_sector)
        L = self._cholesky_factor
        if K is None:
            scale = np.abs(x).max(axis=1, keepdims=True)  # so that tiny states do not underflow
            Lu, unit = np.matvec(L, u / scale), x / scale
            eigenvalue = np.where(scale > 0, (np.vecdot(Lu, Lu) / np.vecdot(unit, unit))[:, None], 0.0)
        elif len(L) == 1:
            row = K[:, 0]
            eigenvalue = compute_dot_product(row, row)[:, None] * L.item() ** 2
        else:
            LK = np.matmul(L, K)
            gram = np.vecdot(LK[:, :, None], LK[:, None])
            eigenvalue = np.linalg.eigvalsh(np.where(np.abs(gram) < _MAX_GRAM_ENTRY, gram, _MAX_GRAM_ENTRY))[
                :, -1:
            ]
        return self._levels.take(self._max_eigenvalues.searchsorted(eigenvalue))

    @cached_property
    def _cholesky_factor(self) -> Array:
        """L with LᵀL = BᵀPB."""
        design = compute_aqc_design(self._model)
        return np.ascontiguousarray(np.linalg.cholesky(design.B.T @ design.P @ design.B).T)


def centre_in_sector(u: Array, sector: Array) -> Array:
    """Apply (2.13): scale the input so that the quantizer's sector [1, M₂] is centred on it."""
    return u / (_HALF + _HALF * sector)
