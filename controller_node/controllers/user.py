"""A user's own controller, written for one run with plain vectors. docs/extending.md shows one."""

import contextlib
import copy
import inspect
import re
import reprlib
from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from controller_node.controllers.base import Controller, Plan, StepContext, Transition
from controller_node.controllers.user_context import AppliedStep, ControlContext
from node_core.batch_math import Array, list_runs, simplify_per_run
from node_core.config.base import FileHandler, Trait, get_fields
from node_core.config.controller_config import ControllerConfig
from node_core.config.location import Location
from node_core.config.plugins import Plugin, load_plugin, wrap_plugin_errors
from node_core.context import RunContext
from node_core.errors import BadInput, LossyloopError
from node_core.model import Model

_RESERVED_COLUMN = re.compile(
    r"k|t|delivered|cause|cost|sector|buffer_offset|([xuvyrd]|applied|xhat|measured|K\d+_)\d+"
)


class UserControllerConfig(ControllerConfig, frozen=True, kw_only=True):
    """A user's controller class. The table's other keys are its keyword arguments."""

    feedback: ClassVar[Literal["state", "output", "either"]] = "either"

    table: Annotated[dict[str, Any], Trait.WHOLE_TABLE]
    plugin: Plugin | None = None

    def finish_validation(self, location: Location) -> Self:
        """Import the class."""
        own_keys = get_fields(ControllerConfig)
        plugin = self.plugin or load_plugin(
            self.table, location, methods=("act",), own_keys=own_keys, shares_keys=True
        )
        return msgspec.structs.replace(self, plugin=plugin)

    def needs_model(self, location: Location) -> bool:
        """Return whether `act` asks for the context, which has the model."""
        try:
            plugin = self.finish_validation(location).plugin
        except BadInput:  # another host may have the class, and reports its errors itself
            return True
        return plugin is not None and _takes_context(plugin.user_class)

    def finish_dump(self, table: dict[str, Any], handle_file: FileHandler) -> dict[str, Any]:
        """Add the class's arguments."""
        assert self.plugin is not None
        return self.plugin.add_to_dump(table, handle_file)


class UserController(Controller):
    """Adapts a class with `act(k, x)` or `act(k, x, context)`, and optionally `learn(x, applied, x_next)`."""

    config_type = UserControllerConfig
    plans_sequence = True
    may_be_silent = True

    def __init__(self, config: UserControllerConfig, context: RunContext, model: Model) -> None:
        assert config.plugin is not None
        self._instances = config.plugin.create_instances(context.batch_size)
        self._kind, self._model = config.kind, model
        instance = self._instances[0]
        self.learns = hasattr(instance, "learn")
        self._takes_context = self.reads_acks = _takes_context(config.plugin.user_class)
        self.acts_on_loss = bool(getattr(instance, "acts_on_loss", False))
        self.uses_target = bool(getattr(instance, "uses_target", True))
        self.needs_tracking = self._takes_context or self.acts_on_loss
        # Each instance gets its own model, which it may modify without affecting the loop or another run.
        self._user_models = [copy.deepcopy(model) for _ in self._instances] if self._takes_context else []
        self._has_estimator = context.config.has_estimator(model)
        self.trace_columns = _read_trace_columns(instance, config.kind)

    def act(self, step: StepContext) -> Plan:
        """Call each active run's `act`."""
        batch_size, tracking = len(step.x), step.tracking
        inputs = np.zeros((self.packet_length, batch_size, self._model.m))
        transmit = np.zeros(batch_size, np.bool_)
        has_x = np.broadcast_to(self._has_estimator or tracking is None or tracking.is_measured, batch_size)
        for run in list_runs(step.active, batch_size).tolist():
            x = step.x[run].copy() if has_x[run] else None
            keywords = {"context": self._build_context(step, run)} if self._takes_context else {}
            with wrap_plugin_errors(self._kind):
                requested = self._instances[run].act(step.k, x, **keywords)
            if requested is not None:
                inputs[:, run], transmit[run] = self._convert_inputs(requested), True
        return Plan(list(inputs), simplify_per_run(transmit))

    def learn(self, transition: Transition) -> None:
        """Call each acknowledged run's `learn`."""
        x, applied, x_next = transition.x, transition.ack.applied, transition.x_next
        with wrap_plugin_errors(self._kind):
            for run in list_runs(transition.mask, len(x)).tolist():
                self._instances[run].learn(x[run].copy(), applied[run].copy(), x_next[run].copy())

    def get_trace_values(self) -> list[float]:
        """Return the first instance's attributes that `trace_columns` names, with NaN for unset ones."""
        if not self.trace_columns:
            return []
        with wrap_plugin_errors(self._kind):  # an attribute may be a property
            values = [getattr(self._instances[0], name, None) for name in self.trace_columns]
        try:
            return [np.nan if value is None else np.asarray(value, np.float64).item() for value in values]
        except (TypeError, ValueError):
            raise LossyloopError(
                f"{self._kind}: each attribute in trace_columns must be one number, not {values!r}"
            ) from None

    def _convert_inputs(self, requested: Any) -> Array:
        length, m = self.packet_length, self._model.m
        with contextlib.suppress(TypeError, ValueError):
            inputs = np.asarray(requested, np.float64)
            if length == 1 or m == 1 or inputs.shape == (length, m):
                return inputs.reshape(length, m)
        expected = f"{m} number(s), one for each input"
        if length > 1:
            expected = f"controller.packet_length={length} rows of {expected}"
        raise LossyloopError(
            f"{self._kind}.act must return None or {expected}, not {reprlib.repr(requested)}"
        )

    def _build_context(self, step: StepContext, run: int) -> ControlContext:
        tracking, model = step.tracking, self._user_models[run]
        point, batch_size = self._model.equilibrium, len(step.x)
        assert tracking is not None

        def get_run_value(values: Any) -> Any:
            return np.broadcast_to(values, batch_size)[run].item()

        age, source = get_run_value(tracking.observation_age), tracking.source
        acks = [
            AppliedStep(
                ack.k,
                get_run_value(ack.delivered),
                get_run_value(ack.command_index),
                ack.applied[run] + point.u,
            )
            for ack in tracking.acks
            if get_run_value(ack.received)
        ]
        return ControlContext(
            model.period,
            model,
            model.input_limits,
            self.packet_length,
            source.get_reference(step.k).copy(),
            tracking.measurement[run] + point.y if age <= step.k else None,
            age,
            source.estimate[run] + point.x if self._has_estimator else None,
            acks,
            lambda index: source.get_reference(step.k + index),
        )


def _takes_context(user_class: Any) -> bool:
    try:
        return "context" in inspect.signature(user_class.act).parameters
    except (TypeError, ValueError):  # a compiled function may have no signature
        return False


def _read_trace_columns(instance: Any, kind: str) -> tuple[str, ...]:
    names = getattr(instance, "trace_columns", ())
    names = tuple(names) if isinstance(names, list | tuple) else (names,)
    for name in names:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or names.count(name) > 1:
            raise BadInput(f"{kind}.trace_columns must be distinct attribute names, not {name!r}")
        if _RESERVED_COLUMN.fullmatch(name):
            raise BadInput(f"{kind}.trace_columns cannot have {name!r}, which is a column of lossyloop's own")
    return names
