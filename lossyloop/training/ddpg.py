"""Deep deterministic policy gradient: Algorithm 1 of Lillicrap et al. (2016), as Wafi and Siami use it.

The paper's state s and action a are x and u here, both normalized by the task's scales.

For a range of plants and losses, each task has its own critic and replay buffer, and the actor ascends the
mean of the critics. A single critic would model a plant that is drawn anew in every step, and so miss a
fixed plant that diverges. A task's own cost-to-go grows without bound as its loop nears mean-square
instability, so the task with the least margin dominates the actor's gradient.
"""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lossyloop.training.episodes import EpisodeBatch
from lossyloop.training.networks import NETWORK_CLASSES, ActionRange, Actor, Critic, convert_to_tensor
from lossyloop.training.optimizer import FusedAdam
from lossyloop.training.replay_buffer import ReplayBuffer, Transitions
from lossyloop.training.settings import Settings
from lossyloop.training.task import Task
from node_core.errors import BadInput

_DEFAULT_ACTION_BOUND = 25  # in units of `Task.input_scale`; applies if `Settings.action_bound` is 0
_VALUE_LIMIT_DOUBLING_UPDATES = 1000
# `Task.cost_scale` follows from each plant's own LQR, and one policy for several plants costs more.
_RANGE_VALUE_LIMIT_FACTOR = 5


class DDPGAgent:
    """The actor μ, and for each task a critic Q and a replay buffer, with target networks μ′ and Q′.

    Parameters
    ----------
    tasks : sequence of Task
        The plants to train on. They have the same normalization scales.
    settings : Settings
        The hyperparameters.
    seed : int
        Seeds the episodes and a private torch generator. Torch's global generator is not used.

    Attributes
    ----------
    action_bound : ndarray, shape (m,)
        The largest magnitude of each input's deviation, in the plant's units.
    gamma : float
        The current discount factor; at most `settings.discount`.
    """

    def __init__(self, tasks: Sequence[Task], settings: Settings, seed: int) -> None:
        self.tasks, self.settings, self._seed = tasks, settings, seed
        task = tasks[0]
        self.gamma, self.tau, self.batch_size = settings.discount, settings.soft_update, settings.batch
        self.episode_count = self.update_count = 0
        self._generator = torch.Generator().manual_seed(seed)
        n, m = task.model.n, task.model.m
        limits = task.input_limits
        bounds = np.minimum(
            [-limits.lower, limits.upper], settings.action_bound or _DEFAULT_ACTION_BOUND * task.input_scale
        )
        self.action_bound = bounds.max(axis=0)

        # Initialize the actor μ(x | θ^μ) and the critic Q(x, u | θ^Q) randomly.
        actor_class, critic_class = NETWORK_CLASSES[settings.networks]
        action_range = ActionRange(*convert_to_tensor(bounds / task.input_scale))
        self.actor: Actor = actor_class(n, action_range, settings.width, self._generator)
        self.critics: list[Critic] = [critic_class(n, m, settings.width, self._generator) for _ in tasks]
        all_critics = nn.ModuleList(self.critics)
        self._actor_optimizer = FusedAdam(self.actor, beta1=settings.momentum)
        self._critic_optimizer = FusedAdam(all_critics, beta1=settings.momentum)

        # Initialize the target networks, θ^μ′ ← θ^μ and θ^Q′ ← θ^Q, and the replay buffer.
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critics = [copy.deepcopy(critic).requires_grad_(False) for critic in self.critics]
        self._target_parameters = list(nn.ModuleList([self.target_actor, *self.target_critics]).parameters())
        self._parameters = [theta.detach() for theta in (*self.actor.parameters(), *all_critics.parameters())]
        self.replay_buffers = [ReplayBuffer(settings.replay, n, m) for _ in tasks]

    def collect_episodes(self) -> float:
        """Run `settings.episodes` episodes of each task in one batch, and store their transitions.

        Returns
        -------
        float
            The mean undiscounted return of these episodes.

        Raises
        ------
        BadInput
            If a replay buffer is still empty afterwards.
        """
        returns = list(map(self._collect_task_episodes, self.tasks, self.replay_buffers))
        return sum(returns) / len(returns)

    @torch.no_grad()
    def _collect_task_episodes(self, task: Task, replay_buffer: ReplayBuffer) -> float:
        settings, actor = self.settings, self.actor
        runs = range(self.episode_count, self.episode_count + settings.episodes)
        episodes = EpisodeBatch.create_nominal(
            task, self._seed, runs, reward=settings.reward, length=settings.episode_length
        )
        active, total_reward = np.ones(len(runs), bool), 0.0
        while active.any():
            # Select the action u = μ(x) + exploration noise.
            x = convert_to_tensor(episodes.observation)
            state_magnitude = actor.compute_state_magnitude(x)
            noise = torch.randn(len(x), task.model.m, generator=self._generator)
            noise = settings.exploration * state_magnitude * noise
            u = actor.action_range.clip_action(actor(x) + noise)

            # Execute u, observe the reward r and the next state x⁺, and store the transition.
            result = episodes.step(u.numpy())
            transitions = Transitions(
                x=x,
                u=u,
                reward=convert_to_tensor(result.reward[:, None]),
                x_next=convert_to_tensor(episodes.observation),
                # Truncation is not terminal: the value of x⁺ still bootstraps the target.
                nonterminal=convert_to_tensor(~result.terminated[:, None]),
                state_magnitude=state_magnitude,
            )
            replay_buffer.add_transitions(transitions, torch.from_numpy(active & result.observed))
            total_reward += result.reward[active].sum()
            active &= ~(result.terminated | result.truncated)
        self.episode_count += len(runs)
        if not len(replay_buffer):
            raise BadInput(
                f"the replay buffer is empty after {self.episode_count} episodes: "
                "every transition overflowed or lost its observation"
            )
        return float(total_reward / len(runs))

    def update_networks(self) -> None:
        """Make one gradient step on each critic and one on the actor, then update the target networks."""
        settings = self.settings
        decay = 1 / (1 + self.update_count / settings.half_life) if settings.half_life else 1.0
        actor_learning_rate, critic_learning_rate = decay * settings.actor_rate, decay * settings.critic_rate

        # Sample a minibatch of transitions from each replay buffer.
        minibatches = [
            buffer.sample_minibatch(self.batch_size, self._generator) for buffer in self.replay_buffers
        ]

        # Update each critic by minimizing the mean of (Q(x, u) − y)².
        critic_losses = [self._compute_critic_loss(*entry) for entry in enumerate(minibatches)]
        self._critic_optimizer.step(torch.stack(critic_losses).sum(), critic_learning_rate)

        # Update the actor along the sampled policy gradient, that of the mean of Q(x, μ(x)).
        # All critics get the same states and one loss scale, which keeps their relative weights.
        minibatch = minibatches[self.update_count % len(minibatches)]
        x, u = minibatch.x, self.actor(minibatch.x)
        q_values = [critic(x, u) for critic in self.critics]
        q_value = torch.stack(q_values).mean(0)
        actor_loss = -(
            q_value / self.critics[0].compute_loss_scale(q_value, minibatch.state_magnitude)
        ).mean()
        self._actor_optimizer.step(actor_loss, actor_learning_rate)

        # Update the target networks: θ′ ← τθ + (1 − τ)θ′.
        for target_theta, theta in zip(self._target_parameters, self._parameters, strict=True):
            target_theta.lerp_(theta, self.tau)

        self.update_count += 1
        if settings.value_limit:
            self._adapt_gamma(cost_to_go=max(-float(q.detach().sum() / x.square().sum()) for q in q_values))

    def _compute_critic_loss(self, task_index: int, minibatch: Transitions) -> Tensor:
        critic, target_critic = self.critics[task_index], self.target_critics[task_index]
        x, u, reward, x_next, nonterminal, state_magnitude = minibatch
        td_error: Tensor = critic(x, u) - self.compute_td_targets(reward, x_next, nonterminal, task_index)
        td_error = td_error / critic.compute_loss_scale(target_critic(x, u), state_magnitude)
        return td_error.square().mean()

    @torch.no_grad()
    def compute_td_targets(
        self, reward: Tensor, x_next: Tensor, nonterminal: Tensor, task_index: int = 0
    ) -> Tensor:
        """Compute y = r + γ Q′(x⁺, μ′(x⁺)), or y = r where x⁺ is terminal.

        Parameters
        ----------
        reward, nonterminal : Tensor, shape (batch, 1)
        x_next : Tensor, shape (batch, n)
        task_index : int
            The task whose target critic is Q′.

        Returns
        -------
        Tensor, shape (batch, 1)
        """
        next_q_value = self.target_critics[task_index](x_next, self.target_actor(x_next))
        return torch.addcmul(reward, nonterminal, next_q_value, value=self.gamma)

    def _adapt_gamma(self, cost_to_go: float) -> None:
        """Reduce γ while the normalized `cost_to_go`, nominally 1, exceeds `settings.value_limit`.

        This is not in the paper. The cost-to-go of an actor that does not yet stabilize is infinite, so
        the critic would diverge. The limit grows linearly with the update count, because packet loss or
        saturation can make the true cost-to-go large.
        """
        limit = self.settings.value_limit * (1 + self.update_count / _VALUE_LIMIT_DOUBLING_UPDATES)
        if len(self.tasks) > 1:
            limit *= _RANGE_VALUE_LIMIT_FACTOR
        self.gamma = self.settings.discount * limit / max(limit, cost_to_go)
