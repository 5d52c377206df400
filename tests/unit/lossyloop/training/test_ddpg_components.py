"""The optimizer and the replay buffer. Torch is imported inside the tests, so by one worker only."""

import copy

import pytest

pytestmark = pytest.mark.xdist_group("torch")


def test_fused_adam_steps_match_torch_adam():
    torch = pytest.importorskip("torch")
    from lossyloop.training.optimizer import FusedAdam

    torch.manual_seed(0)
    network, x = torch.nn.Linear(3, 2), torch.randn(16, 3)
    reference = copy.deepcopy(network)
    optimizer = FusedAdam(network, beta1=0.7)
    reference_optimizer = torch.optim.Adam(reference.parameters(), lr=0.01, betas=(0.7, 0.99))
    for _ in range(20):
        optimizer.step(network(x).square().mean(), 0.01)
        reference_optimizer.zero_grad()
        reference(x).square().mean().backward()
        reference_optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_replay_buffer_over_capacity_keeps_latest_selected_finite_rows():
    torch = pytest.importorskip("torch")
    from lossyloop.training.replay_buffer import ReplayBuffer, Transitions

    buffer = ReplayBuffer(capacity=3, n=1, m=1)
    for values in ([1.0, 2.0], [3.0, torch.inf, -4.0, 5.0]):
        column = torch.tensor(values)[:, None]
        buffer.add_transitions(Transitions(*(column + offset for offset in range(6))), column[:, 0] > 0)
    minibatch = buffer.sample_minibatch(100, torch.Generator().manual_seed(0))
    assert len(buffer) == 3 and minibatch.x.unique().tolist() == [2, 3, 5]
    assert all(torch.equal(field, minibatch.x + offset) for offset, field in enumerate(minibatch))
