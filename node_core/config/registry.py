"""The registry of kinds: the class that each value of a `kind` key names.

Each class has a `config_type`, the struct of its table. A module is imported only when its kind is used.
"""

import importlib
from typing import Any

USER_KIND = "module:Class"  # the entry of the adapter for a user's class

KINDS = {
    "plant": {
        "linear": "plant_node.dynamics.linear:LinearDynamics",
        "pendulum": "plant_node.dynamics.pendulum:Pendulum",
        "cart-pole": "plant_node.dynamics.cart_pole:CartPole",
        "external": "plant_node.dynamics.external:ExternalDynamics",
        USER_KIND: "plant_node.dynamics.user:UserDynamics",
    },
    "loss": {
        "bernoulli": "channel.loss:BernoulliLoss",
        "gilbert-elliott": "channel.loss:GilbertElliottLoss",
        "trace": "channel.recordings.trace_loss:TraceLoss",
        USER_KIND: "channel.loss:UserLoss",
    },
    "delay": {
        "uniform": "channel.delay:UniformDelay",
        "normal": "channel.delay:NormalDelay",
        "exponential": "channel.delay:ExponentialDelay",
    },
    "quantizer": {
        "none": "node_core.quantizers:Quantizer",
        "adaptive-log": "node_core.quantizers:AdaptiveLogQuantizer",
        "log": "node_core.quantizers:LogQuantizer",
        "uniform": "node_core.quantizers:UniformQuantizer",
    },
    "trigger": {
        "send-on-delta": "node_core.triggers:SendOnDelta",
        "relative": "node_core.triggers:RelativeTrigger",
        "model-based": "node_core.triggers:ModelBasedTrigger",
    },
    "scheduler": {
        "round-robin": "channel.schedulers:RoundRobin",
        "try-once-discard": "channel.schedulers:TryOnceDiscard",
        "max-age": "channel.schedulers:MaxAge",
        "slotted-aloha": "channel.schedulers:SlottedAloha",
        USER_KIND: "channel.schedulers:UserScheduler",
    },
    "signal": {
        "constant": "node_core.signals:ConstantSignal",
        "step": "node_core.signals:StepSignal",
        "ramp": "node_core.signals:RampSignal",
        "sine": "node_core.signals:SineSignal",
        "square": "node_core.signals:SquareSignal",
        "file": "node_core.signals:FileSignal",
    },
    "estimator": {
        "kalman": "controller_node.estimators.kalman:KalmanEstimator",
        "luenberger": "controller_node.estimators.luenberger:LuenbergerObserver",
        "none": "controller_node.estimators.base:NoEstimator",
    },
    "controller": {
        "aqc": "controller_node.controllers.aqc:AQC",
        "aqc-rls": "controller_node.controllers.aqc_rls:AQCRLS",
        "ddpg": "controller_node.controllers.ddpg:DDPG",
        "pi-offline": "controller_node.iteration.offline:OfflinePI",
        "pi-online": "controller_node.iteration.online:OnlinePI",
        "gain": "controller_node.controllers.static:Gain",
        "lqr": "controller_node.controllers.lqr:LQR",
        "mpc": "controller_node.controllers.mpc:MPC",
        "pid": "controller_node.controllers.pid:PID",
        "external": "controller_node.controllers.external:ExternalController",
        USER_KIND: "controller_node.controllers.user:UserController",
    },
}


def list_builtin_kinds(category: str) -> list[str]:
    """Return the built-in kinds of a category, such as "plant" or "loss"."""
    return [kind for kind in KINDS[category] if kind != USER_KIND]


def is_user_kind(category: str, kind: str) -> bool:
    """Return whether `kind` names a user's class, in a category that allows one."""
    return ":" in kind and USER_KIND in KINDS[category]


def get_implementation(category: str, kind: str) -> Any:
    """Import and return the class for a kind. A user's class gives its adapter."""
    target = KINDS[category][USER_KIND if is_user_kind(category, kind) else kind]
    module_name, _, class_name = target.partition(":")
    return getattr(importlib.import_module(module_name), class_name)
