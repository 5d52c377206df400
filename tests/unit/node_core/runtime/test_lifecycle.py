"""The life cycle, driven through an in-memory broker and a simulated clock."""

import itertools
import random
from collections import defaultdict, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from node_core.errors import BadInput
from node_core.protocol.encoding import encode_message
from node_core.protocol.status import NominalModel, Outcome, ReasonCode, Status, decode_status
from node_core.protocol.topics import ROLES
from node_core.runtime.lifecycle import TICK_INTERVAL, Lifecycle, LifecycleSettings

NOMINAL_MODEL = NominalModel([[1.0]], [[1.0]], [[1.0]], [[1.0]], continuous=False)
START_TIMEOUT, PEER_TIMEOUT, BROKER_TIMEOUT = 20, 5, 10
SETUP_EVENTS = {role: ["join", "start"] if role == "plant" else ["model", "join", "start"] for role in ROLES}


class FakeParticipant:
    """A listener that records its calls, and adopts its peers' outcomes as a node does."""

    def __init__(self, broker, role, instance, fingerprint, missing_devices):
        self.broker, self.role, self.instance = broker, role, instance
        self.missing_devices = list(missing_devices)
        self.events, self.published_phases = [], []
        self.inboxes = defaultdict(deque)  # MQTT keeps the order only within a topic
        self.is_paused = False
        self.reset_count = 0
        self.online_seconds = 0.0
        settings = LifecycleSettings(
            run_id="test",
            role=role,
            instance=instance,
            fingerprint=fingerprint,
            start_timeout=START_TIMEOUT,
            peer_timeout=PEER_TIMEOUT,
            broker_timeout=BROKER_TIMEOUT,
        )
        self.lifecycle = Lifecycle(settings, required_roles=list(ROLES), listener=self)

    @property
    def is_active(self):
        return not (self.is_paused or self.lifecycle.has_exited)

    def publish_heartbeat(self):
        status = self.lifecycle.create_heartbeat()
        if self.role == "plant" and status.phase == "waiting":
            status.nominal = NOMINAL_MODEL
        self.published_phases.append(status.phase)
        self.broker.publish_status(self.role, status)

    def reset_connection(self):
        self.reset_count += 1

    def get_missing_devices(self):
        return self.missing_devices

    def on_plant_model(self, nominal):
        assert nominal == NOMINAL_MODEL
        self.events.append("model")

    def on_join(self):
        self.events.append("join")

    def on_start(self):
        self.events.append("start")

    def on_peer_status(self, role, status):
        if status.outcome:
            self.lifecycle.end_run(status.outcome)

    def on_peer_timeout(self, role):
        self.lifecycle.end_run(self.lifecycle.create_timeout_outcome(role))

    def on_tick(self, online_seconds):
        self.online_seconds += online_seconds

    def on_end(self):
        self.events.append("end")

    def should_wait_for_peers(self):
        return True

    def on_exit(self):
        self.events.append("exit")


class FakeBroker:
    """Routes and retains statuses. `seed` determines the order in which queued ones are delivered."""

    def __init__(self, seed=0):
        self.random = random.Random(seed)
        self.participants = []
        self.retained = {}
        self.is_online = True

    def add_participant(self, role, instance=None, fingerprint="same", missing_devices=()):
        participant = FakeParticipant(self, role, instance or f"{role}-1", fingerprint, missing_devices)
        self.participants.append(participant)
        participant.lifecycle.handle_connect()
        self.deliver_retained(participant)
        return participant

    def deliver_retained(self, participant):
        for role, payload in list(self.retained.items()):
            participant.lifecycle.receive_status(role, decode_status(payload), retained=True)

    def publish_status(self, role, status):
        if not self.is_online:
            return
        payload = encode_message(status)
        if status.phase != "asking":
            self.retained[role] = payload
        for participant in self.participants:
            participant.inboxes[role].append(payload)

    def deliver_statuses(self, max_count=10_000):
        for _ in range(max_count):
            pending = [
                (p, role) for p in self.participants if p.is_active for role in ROLES if p.inboxes[role]
            ]
            if not pending:
                return
            participant, role = self.random.choice(pending)
            status = decode_status(participant.inboxes[role].popleft())
            participant.lifecycle.receive_status(role, status, retained=False)

    def tick_participants(self, seconds=TICK_INTERVAL, connected=True):
        for participant in self.participants:
            if participant.is_active:
                participant.lifecycle.advance_time(seconds, connected=connected)

    def advance_time(self, seconds, connected=True):
        for _ in range(round(seconds / TICK_INTERVAL)):
            self.deliver_statuses()
            self.tick_participants(connected=connected)
        self.deliver_statuses()

    def add_participants_concurrently(self, identities):
        """Interleave the connections, ticks and deliveries at random, then let the handshake settle."""
        for role, instance in self.random.sample(identities, len(identities)):
            self.add_participant(role, instance)
            for _ in range(self.random.randrange(4)):
                self.deliver_statuses(self.random.randrange(12))
                self.tick_participants()
        self.advance_time(3)


@pytest.fixture
def fake_broker():
    return FakeBroker()


@pytest.fixture
def running(fake_broker):
    """The participants of a started run, by role."""
    participants = {role: fake_broker.add_participant(role) for role in ROLES}
    fake_broker.advance_time(1)
    assert {role: participant.events for role, participant in participants.items()} == SETUP_EVENTS
    return participants


def get_reason(participant):
    outcome = participant.lifecycle.outcome
    return outcome and (outcome.reason_code, outcome.role)


@pytest.mark.parametrize("order", list(itertools.permutations(ROLES)), ids="-".join)
def test_handshake_any_start_order_starts_after_the_last_participant(fake_broker, order):
    for role in order:
        assert not any("join" in participant.events for participant in fake_broker.participants)
        fake_broker.add_participant(role)
        fake_broker.advance_time(2)
    for participant in fake_broker.participants:
        assert participant.events == SETUP_EVENTS[participant.role]
        assert participant.lifecycle.peers == {role: f"{role}-1" for role in ROLES}
        phases = [phase for phase, _ in itertools.groupby(participant.published_phases)]
        if participant.role == "plant":
            assert phases == ["asking", "waiting", "running"]
        else:
            assert phases == ["asking", "waiting", "ready", "running"]


@given(seed=st.integers(0, 2**32), ending_role=st.sampled_from(ROLES))
def test_lifecycle_any_message_order_starts_once_and_ends_with_one_outcome(seed, ending_role):
    broker = FakeBroker(seed)
    broker.add_participants_concurrently([(role, f"{role}-1") for role in ROLES])
    outcome = Outcome("completed", seconds=1.5)
    next(p for p in broker.participants if p.role == ending_role).lifecycle.end_run(outcome)
    broker.deliver_statuses()
    for participant in broker.participants:
        assert participant.events == [*SETUP_EVENTS[participant.role], "end", "exit"]
        assert participant.lifecycle.outcome == outcome


@given(seed=st.integers(0, 2**32), duplicated_role=st.sampled_from(ROLES))
def test_handshake_duplicate_role_any_message_order_starts_at_most_one_instance(seed, duplicated_role):
    broker = FakeBroker(seed)
    broker.add_participants_concurrently([*((role, f"{role}-1") for role in ROLES), (duplicated_role, "z")])
    started = [participant for participant in broker.participants if "start" in participant.events]
    instances = {participant.role: participant.instance for participant in started}
    assert len(instances) == len(started)
    assert all(participant.lifecycle.peers == instances for participant in started)
    assert ("run_id_in_use", duplicated_role) in map(get_reason, broker.participants)


def test_handshake_without_echo_stays_in_asking_and_retains_nothing(fake_broker):
    plant = fake_broker.add_participant("plant")
    for _ in range(20):
        fake_broker.tick_participants()
    assert set(plant.published_phases) == {"asking"}
    assert not fake_broker.retained


def test_handshake_role_already_held_refuses_the_later_instance(fake_broker):
    holder = fake_broker.add_participant("channel", "b")
    fake_broker.advance_time(1)
    duplicate = fake_broker.add_participant("channel", "a")
    fake_broker.advance_time(1)
    assert isinstance(duplicate.lifecycle.join_error, BadInput)
    assert get_reason(duplicate) == (ReasonCode.RUN_ID_IN_USE, "channel")
    assert set(duplicate.published_phases) == {"asking"}
    assert (holder.lifecycle.phase, holder.lifecycle.outcome) == ("waiting", None)


@pytest.mark.parametrize(("other_instance", "is_refused"), [("a", True), ("c", False)])
def test_handshake_concurrent_claims_lower_instance_keeps_the_role(fake_broker, other_instance, is_refused):
    channel = fake_broker.add_participant("channel", "b")
    fake_broker.deliver_statuses()
    channel.lifecycle.receive_status("channel", Status(other_instance, "waiting", "same"), retained=False)
    assert channel.lifecycle.has_exited == is_refused


def test_handshake_restarted_node_is_refused_by_the_live_run(fake_broker, running):
    running["controller"].is_paused = True
    restarted = fake_broker.add_participant("controller", "controller-2")
    fake_broker.advance_time(1)
    assert get_reason(restarted) == (ReasonCode.RUN_ID_IN_USE, "controller")
    assert running["plant"].lifecycle.outcome is None
    fake_broker.advance_time(PEER_TIMEOUT)
    assert get_reason(running["plant"]) == (ReasonCode.PEER_TIMEOUT, "controller")


def test_handshake_different_fingerprint_is_refused(fake_broker):
    plant = fake_broker.add_participant("plant")
    fake_broker.advance_time(1)
    channel = fake_broker.add_participant("channel", fingerprint="different")
    fake_broker.advance_time(1)
    assert get_reason(channel) == (ReasonCode.SCENARIO_MISMATCH, "channel")
    assert "the plant of run 'test' has a different scenario" in str(channel.lifecycle.join_error)
    assert plant.lifecycle.outcome is None


def test_handshake_stale_retained_statuses_delay_the_start_but_do_not_block_it(fake_broker, running):
    fake_broker.participants.clear()
    participants = [fake_broker.add_participant(role, f"{role}-2", fingerprint="new") for role in ROLES]
    fake_broker.advance_time(1.4)
    assert {participant.lifecycle.phase for participant in participants} == {"asking"}
    fake_broker.advance_time(1)
    for participant in participants:
        assert participant.events == SETUP_EVENTS[participant.role]
        assert participant.lifecycle.peers == {role: f"{role}-2" for role in ROLES}


def test_handshake_retained_status_of_an_ended_run_causes_no_delay(fake_broker):
    fake_broker.publish_status("plant", Status("old", "ended", "old", outcome=Outcome("completed")))
    plant = fake_broker.add_participant("plant")
    fake_broker.deliver_statuses()
    assert (plant.lifecycle.phase, plant.lifecycle.outcome) == ("waiting", None)


def test_handshake_plant_replaced_before_the_start_followers_join_the_new_one(fake_broker):
    first_plant, channel = fake_broker.add_participant("plant"), fake_broker.add_participant("channel")
    fake_broker.advance_time(1)
    assert channel.lifecycle.peers == {"plant": "plant-1"}
    first_plant.is_paused = True
    for role in ("plant", "controller", "recorder"):
        fake_broker.add_participant(role, f"{role}-2")
    fake_broker.advance_time(3)
    assert channel.events == SETUP_EVENTS["channel"]
    assert channel.lifecycle.peers["plant"] == "plant-2"


@pytest.mark.parametrize("device_role", ["plant", "channel"])
def test_handshake_missing_device_blocks_the_start_and_is_reported_by_all(fake_broker, device_role):
    for role in ROLES:
        fake_broker.add_participant(role, missing_devices=["a device"] if role == device_role else [])
    fake_broker.advance_time(2)
    for participant in fake_broker.participants:
        assert participant.lifecycle.format_missing_participants() == "a device"
        assert "join" not in participant.events
    for participant in fake_broker.participants:
        participant.missing_devices.clear()
    fake_broker.advance_time(0.1)
    assert {participant.role: participant.events for participant in fake_broker.participants} == SETUP_EVENTS


def test_start_timeout_error_names_the_missing_roles(fake_broker):
    plant = fake_broker.add_participant("plant")
    fake_broker.add_participant("recorder")
    fake_broker.advance_time(START_TIMEOUT - 0.1)
    assert plant.lifecycle.outcome is None
    fake_broker.advance_time(0.2)
    assert plant.lifecycle.outcome.reason_code == ReasonCode.START_TIMEOUT
    expected = "timed out after clock.start_timeout=20 s; missing: channel, controller"
    assert str(plant.lifecycle.join_error) == expected
    assert plant.lifecycle.has_exited


@pytest.mark.parametrize("role", ROLES)
def test_peer_timeout_aborts_the_others_with_the_role(fake_broker, running, role):
    running.pop(role).is_paused = True
    fake_broker.advance_time(PEER_TIMEOUT - 0.6)
    assert not any(map(get_reason, running.values()))
    fake_broker.advance_time(0.8)
    for participant in running.values():
        assert get_reason(participant) == (ReasonCode.PEER_TIMEOUT, role)
        assert participant.lifecycle.has_exited
        assert participant.lifecycle.join_error is None
        assert not participant.lifecycle.have_all_peers_ended()


def test_peer_timeout_is_not_postponed_by_retained_statuses(fake_broker, running):
    running["channel"].is_paused = True
    for _ in range(PEER_TIMEOUT + 1):
        fake_broker.deliver_retained(running["plant"])
        fake_broker.advance_time(1)
    assert running["plant"].lifecycle.has_timed_out("channel")


def test_peer_timeout_excludes_a_pause_of_this_process(fake_broker, running):
    fake_broker.tick_participants(seconds=3600)
    fake_broker.advance_time(1)
    assert not any(map(get_reason, running.values()))


def test_remove_peer_run_continues_without_it(fake_broker, running):
    running.pop("recorder").is_paused = True
    for participant in running.values():
        participant.lifecycle.remove_peer("recorder")
    fake_broker.advance_time(2 * PEER_TIMEOUT)
    assert not any(map(get_reason, running.values()))


@pytest.mark.parametrize("connected", [False, True], ids=["closed socket", "frozen broker"])
def test_broker_outage_longer_than_the_peer_timeout_run_continues(fake_broker, running, connected):
    plant = running["plant"]
    plant.online_seconds = 0.0
    fake_broker.is_online = False
    fake_broker.advance_time(7, connected=connected)
    assert plant.online_seconds <= (1.5 if connected else 0)
    assert plant.reset_count == 2
    fake_broker.is_online = True
    for participant in running.values():
        participant.lifecycle.handle_connect()
    fake_broker.advance_time(2 * BROKER_TIMEOUT)
    assert not any(map(get_reason, running.values()))


def test_broker_timeout_aborts_each_participant(fake_broker, running):
    fake_broker.is_online = False
    fake_broker.advance_time(BROKER_TIMEOUT - 0.6)
    assert not any(map(get_reason, running.values()))
    fake_broker.advance_time(0.8)
    for role, participant in running.items():
        assert get_reason(participant) == (ReasonCode.BROKER_TIMEOUT, role)
        assert participant.lifecycle.has_exited


def test_request_stop_without_a_broker_exits_before_the_broker_timeout(fake_broker, running):
    lifecycle, outcome = running["plant"].lifecycle, Outcome("completed")
    fake_broker.is_online = False
    lifecycle.request_stop()
    lifecycle.end_run(outcome)
    fake_broker.advance_time(2)
    assert (lifecycle.has_exited, lifecycle.outcome) == (True, outcome)


def test_request_stop_second_call_exits_without_the_peers(running):
    lifecycle = running["plant"].lifecycle
    lifecycle.request_stop()
    lifecycle.end_run(Outcome("completed"))
    assert not lifecycle.has_exited
    lifecycle.request_stop()
    assert lifecycle.has_exited


def test_end_run_keeps_the_first_outcome_and_waits_for_the_last_peer(fake_broker, running):
    plant, recorder = running["plant"], running["recorder"]
    recorder.is_paused = True
    plant.lifecycle.end_run(Outcome("diverged"))
    plant.lifecycle.end_run(Outcome("completed"))
    fake_broker.advance_time(2)
    assert not plant.lifecycle.has_exited
    recorder.is_paused = False
    fake_broker.deliver_statuses()
    for participant in running.values():
        assert participant.lifecycle.outcome == Outcome("diverged")
        assert participant.events[-2:] == ["end", "exit"]
        assert participant.lifecycle.have_all_peers_ended()
