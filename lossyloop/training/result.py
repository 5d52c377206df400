"""The result of a training: the policy, its evaluation, and the learning curve."""

import io
import math
import os
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import asdict

from lossyloop.formatting.figures import COLOURS, create_figure, style_axes
from lossyloop.records.interrupts import defer_interrupts
from lossyloop.simulation.trace import encode_csv_rows
from lossyloop.training.cases import TrainingCase
from lossyloop.training.certified_loss import CertifiedLoss, find_certified_losses
from lossyloop.training.evaluation import MIN_SETTLED_FRACTION, Evaluation
from lossyloop.training.output_files import get_output_paths, reserve_output_files, write_file
from lossyloop.training.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

StopReason = Literal["converged", "target return", "last round", "interrupted"]


@dataclass(frozen=True)
class TrainingRound:
    """A point of the learning curve. The fields are the columns of its .csv file.

    Attributes
    ----------
    updates, episodes : int
        Cumulative counts.
    seconds : float
        The time since the start of the training.
    mean_return : float
        The mean return of this round's episodes, with exploration noise.
    settled, cost : float
        The settled fraction and the median cost of the validation runs, without exploration noise.
        Over a range, the lowest fraction and the highest mean cost among the cases.
    """

    updates: int
    episodes: int
    seconds: float
    mean_return: float
    settled: float
    cost: float

    @property
    def stabilizes(self) -> bool:
        """Whether at least `MIN_SETTLED_FRACTION` of the validation runs settled."""
        return self.settled >= MIN_SETTLED_FRACTION

    def is_better_than(self, other: "TrainingRound") -> bool:
        """Compare by the settled fraction, and then by the cost."""
        return (self.settled, -self.cost) > (other.settled, -other.cost)


@dataclass(frozen=True)
class TrainingResult:
    """The best policy of a training.

    Attributes
    ----------
    policy : bytes
        The content of the policy's ONNX file.
    evaluation : Evaluation
        Its result on test runs, which are disjoint from the validation runs that selected it.
        Over a range, the lowest settled fraction and the highest cost among the cases.
    cases : list of TrainingCase
        The plants and losses of the training. Without a range there is one.
    case_evaluations : list of Evaluation
        The result on the test runs of each case.
    stopped : {"converged", "target return", "last round", "interrupted"}
        Why the training ended.
    curve : list of TrainingRound
        The learning curve.
    best : TrainingRound
        The round that produced `policy`.
    settings : Settings
        The preset with its overrides.
    seed : int
    seconds : float
        The duration of the training.
    path : Path or None
        The policy's file, if it was written.
    """

    policy: bytes = field(repr=False)
    evaluation: Evaluation
    cases: list[TrainingCase] = field(repr=False)
    case_evaluations: list[Evaluation] = field(repr=False)
    stopped: StopReason
    curve: list[TrainingRound] = field(repr=False)
    best: TrainingRound = field(repr=False)
    settings: Settings = field(repr=False)
    seed: int
    seconds: float
    path: Path | None = None

    @property
    def stabilizes(self) -> bool:
        """Whether at least `MIN_SETTLED_FRACTION` of the test runs settled."""
        return self.evaluation.stabilizes

    @property
    def is_range(self) -> bool:
        """Whether the training had several cases."""
        return len(self.cases) > 1

    @cached_property
    def certified_losses(self) -> list[CertifiedLoss] | None:
        """The certified loss on each plant; None without the extra `certify`. Computed on first access."""
        return find_certified_losses(self.policy, self.cases)

    @property
    def certified_loss(self) -> float | None:
        """The largest loss that is certified on every plant. None if a plant has no certificate."""
        losses = [entry.loss for entry in self.certified_losses or []]
        if not losses or None in losses:
            return None
        return min(loss for loss in losses if loss is not None)

    @property
    def summary(self) -> dict[str, Any]:
        """The JSON object that `lossyloop train --json` prints."""
        return self.build_summary(certify=True)

    def build_summary(self, *, certify: bool) -> dict[str, Any]:
        """Build `summary`. It has certified losses only if `certify` is true and the extra is installed."""
        summary: dict[str, Any] = {
            "policy": None if self.path is None else str(self.path),
            "stabilizes": self.stabilizes,
            "evaluation": self.evaluation.to_dict(),
            "stopped": self.stopped,
            "seed": self.seed,
            "episodes": self.curve[-1].episodes,
            "updates": self.curve[-1].updates,
            "best_update": self.best.updates,
            "seconds": self.seconds,
            "settings": asdict(self.settings),
            "cases": [
                {"plant": case.plant, "loss": case.loss, "evaluation": evaluation.to_dict()}
                for case, evaluation in zip(self.cases, self.case_evaluations, strict=True)
            ],
        }
        if certify and self.certified_losses is not None:
            summary["certified_loss"] = self.certified_loss
            summary["certified_losses"] = [dict(vars(entry)) for entry in self.certified_losses]
        return summary

    def save(self, path: str | os.PathLike[str]) -> "TrainingResult":
        """Write the policy, and the learning curve beside it as .csv and .png.

        Parameters
        ----------
        path : str or path
            A new .onnx file.

        Returns
        -------
        TrainingResult
            A copy with `path` set.

        Raises
        ------
        BadInput
            If one of the three files exists.
        """
        with reserve_output_files(Path(path)):
            return self.write_files(Path(path))

    def write_files(self, policy_path: Path) -> "TrainingResult":
        """Do the work of `save` for a `policy_path` that is already reserved."""
        _, csv_path, png_path = get_output_paths(policy_path)
        header = [column.name for column in fields(TrainingRound)]
        png = io.BytesIO()
        self.plot().savefig(png, format="png", dpi=110)
        with defer_interrupts():
            write_file(policy_path, self.policy)
            write_file(csv_path, encode_csv_rows([header, *map(astuple, self.curve)]))
            write_file(png_path, png.getvalue())
        return replace(self, path=policy_path)

    def plot(self) -> "Figure":
        """Plot the learning curve.

        Returns
        -------
        matplotlib.figure.Figure
            The settled fraction, the cost and the mean return against the update count.
        """
        figure = create_figure(7, 6.5)
        settled_axes, cost_axes, return_axes = map(style_axes, figure.subplots(3, sharex=True))
        updates = [point.updates for point in self.curve]

        settled_axes.plot(updates, [100 * point.settled for point in self.curve], ".-")
        settled_axes.axhline(100 * MIN_SETTLED_FRACTION, color="0.5", linestyle=":", label="required")
        settled_axes.set(ylabel="runs settled (%)", ylim=(-5, 105))

        cost_axes.plot(updates, [point.cost for point in self.curve], ".-")
        cost_axes.set(ylabel="highest mean cost" if self.is_range else "median cost")
        finite_costs = [point.cost for point in self.curve if 0 < point.cost < math.inf]
        if not finite_costs:
            label = "runs diverged" if self.is_range else "most runs diverged"
            cost_axes.text(0.5, 0.5, label, ha="center", transform=cost_axes.transAxes)
            cost_axes.set_yticks([])
        elif max(finite_costs) > 10 * min(finite_costs):
            cost_axes.set_yscale("log")

        return_axes.plot(updates, [point.mean_return for point in self.curve], ".-")
        return_axes.set(ylabel="return with exploration", xlabel="updates")

        for axes in (settled_axes, cost_axes, return_axes):
            axes.axvline(self.best.updates, color=COLOURS[1], linestyle="--", label="best policy")
        settled_axes.legend(loc="best", frameon=False)
        outcome = "stabilizes" if self.stabilizes else "does not stabilize"
        subject = f"all {len(self.cases)} cases" if self.is_range else "the plant"
        figure.suptitle(f"DDPG, seed {self.seed}: the best policy {outcome} {subject}")
        figure.align_ylabels()
        return figure
