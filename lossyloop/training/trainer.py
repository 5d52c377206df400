"""The outer loop of a training: rounds, checkpoints of the best actor, and early stopping."""

import copy
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from msgspec.structs import asdict

from lossyloop.training.cases import TrainingCase
from lossyloop.training.ddpg import DDPGAgent
from lossyloop.training.evaluation import (
    EVALUATION_RUN_COUNT,
    Evaluation,
    combine_evaluations,
    evaluate_policy,
)
from lossyloop.training.export import compute_inputs, export_policy
from lossyloop.training.networks import Actor
from lossyloop.training.output_files import write_file
from lossyloop.training.result import StopReason, TrainingResult, TrainingRound
from lossyloop.training.settings import Settings
from lossyloop.training.task import Task

# Training episodes are runs 0, 1, 2, … of the seed. Validation runs select the best actor, and test runs
# give its reported evaluation. The three ranges are disjoint.
_FIRST_VALIDATION_RUN = 2**40
_FIRST_TEST_RUN = _FIRST_VALIDATION_RUN + EVALUATION_RUN_COUNT
_IMPROVEMENT_RATIO = 0.99  # a cost above this multiple of the earlier minimum is no improvement


class _Checkpoint(NamedTuple):
    training_round: TrainingRound
    actor: Actor


@contextmanager
def configure_torch() -> Iterator[None]:
    """Enable gradients, and use one thread: the fastest choice for small networks, and reproducible."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(thread_count)


class Trainer:
    """One training of a DDPG agent. `policy_path`, if given, must have been reserved."""

    def __init__(
        self, cases: Sequence[TrainingCase], settings: Settings, seed: int, policy_path: Path | None
    ) -> None:
        self._cases, self._settings, self._seed, self._policy_path = cases, settings, seed, policy_path
        # A policy file names one plant: the nominal one, if the range includes it.
        self._task = next((case for case in cases if case.is_nominal), cases[0]).task
        self._start_time = time.perf_counter()
        self._agent = DDPGAgent([case.task.coarsen_period() for case in cases], settings, seed)
        self._curve: list[TrainingRound] = []
        self._best: _Checkpoint | None = None

    def run_training(
        self, on_round: Callable[[TrainingRound], None], on_final_evaluation: Callable[[], None]
    ) -> TrainingResult:
        """Run rounds until a stopping criterion holds or Ctrl-C is pressed, and evaluate the best actor."""
        stop_reason: StopReason | None = None
        try:
            while stop_reason is None:
                self._run_round()
                on_round(self._curve[-1])
                stop_reason = self._get_stop_reason()
            return self._create_result(stop_reason, on_final_evaluation)
        except KeyboardInterrupt:
            if self._best is None:
                raise
            return self._create_result(stop_reason or "interrupted", on_final_evaluation)

    def _run_round(self) -> None:
        agent = self._agent
        mean_return = agent.collect_episodes()
        for _ in range(self._settings.updates):
            agent.update_networks()
        evaluation = combine_evaluations(
            self._evaluate_actor(agent.tasks, agent.actor, _FIRST_VALIDATION_RUN)
        )
        latest = TrainingRound(
            updates=agent.update_count,
            episodes=agent.episode_count,
            seconds=time.perf_counter() - self._start_time,
            mean_return=mean_return,
            settled=evaluation.settled,
            cost=evaluation.cost,
        )
        self._curve.append(latest)
        if self._best is None or latest.is_better_than(self._best.training_round):
            self._best = _Checkpoint(latest, copy.deepcopy(agent.actor))
            if self._policy_path:
                write_file(self._policy_path, self._export_checkpoint(self._best, evaluation))

    def _get_stop_reason(self) -> StopReason | None:
        settings, curve = self._settings, self._curve
        if settings.target_return and curve[-1].mean_return >= settings.target_return:
            return "target return"
        if settings.patience and len(curve) > settings.patience:
            costs = [point.cost if point.stabilizes else math.inf for point in curve]
            # The window grows with the round count: a training that stabilizes late also improves slowly.
            window = max(settings.patience, len(curve) // 3)
            earlier_minimum = min(costs[:-window])
            if earlier_minimum < math.inf and min(costs[-window:]) > _IMPROVEMENT_RATIO * earlier_minimum:
                return "converged"
        return "last round" if len(curve) >= settings.rounds else None

    def _create_result(
        self, stop_reason: StopReason, on_final_evaluation: Callable[[], None]
    ) -> TrainingResult:
        assert self._best is not None
        on_final_evaluation()
        tasks = [case.task for case in self._cases]
        case_evaluations = self._evaluate_actor(tasks, self._best.actor, _FIRST_TEST_RUN)
        evaluation = combine_evaluations(case_evaluations)
        result = TrainingResult(
            policy=self._export_checkpoint(self._best, evaluation),
            evaluation=evaluation,
            cases=list(self._cases),
            case_evaluations=case_evaluations,
            stopped=stop_reason,
            curve=self._curve,
            best=self._best.training_round,
            settings=self._settings,
            seed=self._seed,
            seconds=time.perf_counter() - self._start_time,
        )
        return result.write_files(self._policy_path) if self._policy_path else result

    def _evaluate_actor(self, tasks: Sequence[Task], actor: Actor, first_run: int) -> list[Evaluation]:
        control_law = functools.partial(compute_inputs, actor, self._task)
        return [
            evaluate_policy(task, control_law, self._seed, first_run, uses_mean_cost=len(tasks) > 1)
            for task in tasks
        ]

    def _export_checkpoint(self, checkpoint: _Checkpoint, evaluation: Evaluation) -> bytes:
        task, model = self._task, self._task.model
        metadata: dict[str, Any] = {
            "stabilizes": evaluation.stabilizes,
            "evaluation": evaluation.to_dict(),
            "seed": self._seed,
            "updates": checkpoint.training_round.updates,
            "settings": asdict(self._settings),
            "bound": self._agent.action_bound.tolist(),
            "hold": task.action_repeat,
            "box": task.x0_bound.tolist(),
            "continuous": model.continuous,
            "period": model.period,
            "A": model.A.tolist(),
            "B": model.B.tolist(),
        }
        if len(self._cases) > 1:
            metadata["cases"] = [{"plant": case.plant, "loss": case.loss} for case in self._cases]
        return export_policy(checkpoint.actor, task, metadata)
