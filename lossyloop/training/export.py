"""An actor as a control law in the plant's units: evaluated by torch, or exported to ONNX."""

from typing import Any

import torch

from lossyloop.training.networks import Actor, convert_to_tensor
from lossyloop.training.onnx_graph import INPUT_NAME, GraphBuilder
from lossyloop.training.task import Task
from node_core.batch_math import Array


def compute_inputs(actor: Actor, task: Task, x: Array) -> Array:
    """Compute u = μ(x), of shape (batch, m), for states of shape (batch, n), both in the plant's units."""
    with torch.inference_mode():
        return actor(convert_to_tensor(x / task.state_scale)).numpy() * task.input_scale


def export_policy(actor: Actor, task: Task, metadata: dict[str, Any]) -> bytes:
    """Serialize the function of `compute_inputs`, with `metadata`, as the content of a policy file."""
    graph = GraphBuilder()
    action = actor.add_to_graph(graph, graph.add_node("Div", INPUT_NAME, task.state_scale))
    u = graph.add_node("Mul", action, task.input_scale)
    return graph.serialize_policy(u, task.model.n, task.model.m, metadata)
