"""The content of a certificate file: the loop that it is about, and the matrices of each proof."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from lossyloop.certification.network import Network
from node_core.errors import BadInput, LossyloopError

FORMAT_VERSION = 1


class Sector(msgspec.Struct, frozen=True):
    """What the quantizer can do: vᵢ lies between `low`·uᵢ and `high`·uᵢ.

    Attributes
    ----------
    low, high : float
    error_weights : ndarray, shape (m,), or None
        Under the adaptive rule, e = v − u also satisfies Σ weightᵢ·(eᵢ² − finest²·uᵢ²) ≤ xᵀx.
    finest : float
        The relative error of the finest sector that the rule can choose.
    """

    low: float = 1.0
    high: float = 1.0
    error_weights: np.ndarray | None = None
    finest: float = 0.0


class Losses(msgspec.Struct, frozen=True):
    """A Markov chain. A command is lost with the probability of the state, and then the state changes."""

    transition_matrix: np.ndarray
    loss_probabilities: np.ndarray

    @staticmethod
    def from_rate(rate: float) -> "Losses":
        """Create the one-state chain of independent losses."""
        return Losses(np.ones((1, 1)), np.array([rate]))


class Mode(msgspec.Struct, frozen=True):
    """The discrete plant x⁺ = Ax + Bv, in deviations from the operating point."""

    A: np.ndarray
    B: np.ndarray


class Problem(msgspec.Struct, frozen=True):
    """All of a scenario that a proof depends on.

    Attributes
    ----------
    policy_sha256 : str or None
        The hash of the policy file; None for a linear gain.
    network : Network
    modes : list of Mode
    sector : Sector
    input_limits : ndarray, shape (m,), or None
        The distance from the operating point to the nearer limit of each input.
    losses : Losses
        The scenario's process of lost commands.
    """

    policy_sha256: str | None
    network: Network
    modes: list[Mode]
    sector: Sector
    input_limits: np.ndarray | None
    losses: Losses

    def compute_loop_digest(self) -> str:
        """Hash what the certified loss depends on: the network, the modes and the sector."""
        return hashlib.sha256(_encode_json([self.network, self.modes, self.sector])).hexdigest()


class Multipliers(msgspec.Struct, frozen=True):
    """The weights of the quadratic constraints in one matrix inequality.

    Attributes
    ----------
    N : ndarray, shape (2h, 2h)
        Nonnegative, for the products of the entries of (w, w − Wz), for h switching units.
    complementarity : ndarray, shape (h,)
        Of any sign, for wᵢ(wᵢ − Wᵢz) = 0.
    sector : ndarray, shape (m,) or (0,)
        Nonnegative, for the relative quantization error of each input.
    rule : ndarray, shape (1,) or (0,)
        Nonnegative, for the adaptive rule.
    """

    N: np.ndarray
    complementarity: np.ndarray
    sector: np.ndarray
    rule: np.ndarray


class Proof(msgspec.Struct, frozen=True):
    """A Lyapunov function V = xᵀPx for one mode and one loss process.

    Attributes
    ----------
    P : ndarray, shape (chain states, n, n)
    multipliers : list of Multipliers
        For each state of the chain, one for each vertex of the sector.
    decay_rate : float
        E[V(x⁺)] ≤ decay_rate·V(x) for the local model, which the loop approaches as x → 0.
    region_level : float or None
        The c of the region V < c; None for the whole state space.
    region_decay_rate : float
        The same factor for the full network with its limits, anywhere in the region.
    """

    P: np.ndarray
    multipliers: list[Multipliers]
    decay_rate: float
    region_level: float | None
    region_decay_rate: float


class LossLimitProof(msgspec.Struct, frozen=True):
    """The proof for the largest rate of independent losses that the search certified."""

    loss: float
    proof: Proof


class ModeProofs(msgspec.Struct, frozen=True):
    """A mode's proofs at the scenario's losses and at the largest loss. None is "not certified"."""

    scenario: Proof | None
    limit: LossLimitProof | None


class Certificate(msgspec.Struct, frozen=True):
    """A `Problem`, and the proofs for each of its modes."""

    format: int
    problem: Problem
    modes: list[ModeProofs]


def check_new_file(path: Path) -> None:
    """Raise `BadInput` if `path` exists, or its directory does not."""
    if path.exists() or path.is_symlink():
        raise BadInput(f"{path} already exists; choose another name for the certificate")
    if not path.parent.is_dir():
        raise BadInput(f"cannot write {path}: {path.parent} is not a directory")


def write_certificate(certificate: Certificate, path: Path) -> None:
    """Write a new JSON file. An existing file is never replaced."""
    check_new_file(path)
    try:
        with path.open("xb") as file:
            file.write(_encode_json(certificate) + b"\n")
    except OSError as error:
        raise LossyloopError(f"cannot write {path}: {error.strerror}") from None


def read_certificate(path: Path) -> Certificate:
    """Read a certificate without checking it, or raise `BadInput`."""
    try:
        content = path.read_bytes()
        if (file_format := msgspec.json.decode(content)["format"]) > FORMAT_VERSION:
            raise BadInput(
                f"{path} has format={file_format}, expected at most {FORMAT_VERSION}; upgrade lossyloop"
            )
        return msgspec.json.decode(content, type=Certificate, dec_hook=_decode_array)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    except (KeyError, TypeError, RecursionError, UnicodeDecodeError, msgspec.MsgspecError) as error:
        raise BadInput(f"{path} is not a certificate file: {type(error).__name__}: {error}") from None


def _encode_json(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=lambda array: array.tolist())


def _decode_array(_: type, value: Any) -> np.ndarray:
    try:
        array = np.array(value, float)
    except OverflowError as error:
        raise ValueError(str(error)) from None
    if not np.isfinite(array).all():
        raise ValueError("expected finite numbers")
    return array
