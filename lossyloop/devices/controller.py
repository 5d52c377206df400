"""The checks of a controller device. The checker acts as the channel, and sends synthetic observations."""

import json
import statistics

import numpy as np

from lossyloop.devices.connection import MALFORMED_PAYLOADS, DeviceConnection, ReceivedPacket
from lossyloop.devices.findings import DeviceReport
from lossyloop.devices.packet_checks import check_packets, require_valid_format
from lossyloop.simulation.loop import Loop
from node_core.clock import read_clock
from node_core.protocol.data_messages import PROBE_STEP, AckMessage, CommandMessage, ObservationMessage
from node_core.protocol.encoding import encode_message

_STEP_COUNT = 20
_SESSION_TOKEN = "check"
_PROBE_INTERVAL = 0.2  # seconds
_MAX_DEVIATION = 0.1  # of each measured value from the operating point


class ControllerDeviceCheck:
    """Sends observations to a controller device, and checks its commands.

    Parameters
    ----------
    connection : DeviceConnection
    loop : Loop
        The scenario's loop, which gives the clock mode and the quantizer.
    report : DeviceReport
        Receives the findings.
    timeout : float
        The seconds to wait for each command.
    """

    def __init__(
        self, connection: DeviceConnection[CommandMessage], loop: Loop, report: DeviceReport, timeout: float
    ) -> None:
        self._connection, self._report, self._timeout = connection, report, timeout
        self._model, self._is_realtime = loop.plant.model, loop.context.realtime
        self._requires_sector = loop.controller.initial_quantizer.adaptive
        self._expected_format = f'{{"k": the observation\'s, "u": a list of {self._model.m}}}'
        generator, shape = np.random.default_rng(0), (_STEP_COUNT, self._model.p)
        deviations = generator.uniform(-_MAX_DEVIATION, _MAX_DEVIATION, shape)
        self._measurements = (self._model.equilibrium.y + deviations).tolist()
        self._has_reference = loop.config.reference is not None
        self._packet_length = loop.controller.config.packet_length
        self._round_trip_times: list[float] = []

    async def run_checks(self) -> None:
        """Run the checks in order.

        Raises
        ------
        FatalCheckError
            If the remaining checks cannot run.
        """
        await self._check_probe()
        advice = "copy the observation's k, and ignore unknown keys"
        commands = [await self._request_command(k, "commands", advice) for k in range(_STEP_COUNT)]
        self._report.add_finding("commands", "ok", f"the device responded to {_STEP_COUNT} observations")
        self._check_round_trip_time()
        if not self._is_realtime:
            await self._check_retransmission(commands[-1])
        await self._check_gaps()
        await self._check_malformed_observations()
        await self._check_new_run(commands)
        if self._requires_sector:
            self._check_sector()
        if self._packet_length > 1:
            self._check_sequences(commands)
        self._check_instance(commands)
        await check_packets(self._connection, self._report, self._expected_format)

    async def _check_probe(self) -> None:
        if not await self._send_probes():
            raise self._report.add_fatal_failure(
                "probe",
                f"no response on {self._connection.topic} to the observation with k = -1"
                f"{self._connection.format_run_id_hint()}; check the device's broker, credentials and "
                "run id, and respond to that observation like any other, with k = -1",
            )
        self._report.add_finding("probe", "ok", "the device responds to k = -1")

    def _check_round_trip_time(self) -> None:
        median = statistics.median(self._round_trip_times)
        measurement = f"a median round trip of {median * 1e3:.3g} ms"
        self._report.add_result(
            "speed",
            passed=not self._is_realtime or median <= self._model.period / 2,
            success=measurement,
            failure=f"{measurement} exceeds half of clock.period; enable TCP_NODELAY, or increase the period",
            severity="warning",
        )

    async def _check_retransmission(self, last_command: CommandMessage) -> None:
        advice = "lockstep retransmits an observation if a packet was lost"
        repeated_command = await self._request_command(last_command.k, "repeat", advice)
        self._report.add_result(
            "repeat",
            passed=repeated_command == last_command,
            success="a repeated k gets the same command",
            failure=f"u was {last_command.u}, then {repeated_command.u}; resend the stored command",
        )

    async def _check_gaps(self) -> None:
        advice = "lost observations leave gaps in k, so accept any higher k"
        await self._request_command(_STEP_COUNT + 5, "gaps", advice)
        self._report.add_finding("gaps", "ok", "the device continues after lost observations")

    async def _check_malformed_observations(self) -> None:
        wrong_type = json.dumps({"k": _STEP_COUNT + 6, "x": "text"}).encode()
        for payload in (*MALFORMED_PAYLOADS, b'{"x":[]}', wrong_type):
            self._connection.publish_message(self._connection.topics.observation, payload)
        advice = "malformed observations preceded it, so catch the decoding error"
        await self._request_command(_STEP_COUNT + 7, "malformed", advice)
        self._report.add_finding("malformed", "ok", "the device continues after malformed observations")

    async def _check_new_run(self, first_run_commands: list[CommandMessage]) -> None:
        advice = "k = -1 announces a new run, which counts from 0 again"
        if not await self._send_probes():
            raise self._report.add_fatal_failure("new run", f"no response to a second probe; {advice}")
        commands = [await self._request_command(k, "new run", advice) for k in range(_STEP_COUNT)]
        self._report.add_result(
            "new run",
            passed=commands == first_run_commands,
            success="a second run repeats the first",
            failure="the same observations got other commands in a second run; reset the state at k = -1",
            severity="warning",
        )

    def _check_sector(self) -> None:
        commands = [received.packet for received in self._connection.received]
        self._report.add_result(
            "sector",
            passed=all(command.u is None or command.sector is not None for command in commands),
            success="each command has a sector",
            failure='the adaptive-log quantizer requires a "sector" of at least 1 with each u; '
            "add it, or choose another quantizer",
        )

    def _check_sequences(self, commands: list[CommandMessage]) -> None:
        lengths = sorted({1 + len(command.future or ()) for command in commands if command.u is not None})
        self._report.add_result(
            "sequence",
            passed=lengths == [self._packet_length],
            success=f"each command has {self._packet_length} inputs",
            failure=f"commands have {lengths} input(s), but controller.packet_length={self._packet_length}; "
            'send those after u in "future"',
        )

    def _check_instance(self, commands: list[CommandMessage]) -> None:
        instances = {command.instance for command in commands}
        is_constant = len(instances) == 1
        self._report.add_result(
            "instance",
            passed=is_constant and None not in instances,
            success='"instance" is constant, so a run notices a restart',
            failure='each command should have the same "instance", chosen at random when the device starts; '
            "a run takes a change of it for a restart",
            severity="warning" if is_constant else "failed",
        )

    def _create_observation(self, k: int, measurement: list[float]) -> ObservationMessage:
        return ObservationMessage.create_synthetic(
            k, measurement, self._model, has_reference=self._has_reference
        )

    async def _send_probes(self) -> bool:
        """Repeat the probe until the timeout, and return whether the device responded."""
        connection = self._connection
        start_index, deadline = len(connection.received), read_clock() + self._timeout
        probe = encode_message(self._create_observation(PROBE_STEP, [0.0] * self._model.p))
        while read_clock() < deadline:
            connection.publish_message(connection.topics.observation, probe)
            if await connection.wait_until(
                lambda: self._find_response(PROBE_STEP, start_index), _PROBE_INTERVAL
            ):
                return True
            require_valid_format(connection, self._report, self._expected_format)
        return False

    async def _request_command(self, k: int, check: str, advice: str) -> CommandMessage:
        """Send observation `k` and return its command. A timeout fails `check` with `advice`."""
        connection, topics = self._connection, self._connection.topics
        start_index, send_time = len(connection.received), read_clock()
        if k > 0:
            acknowledgement = AckMessage(
                k - 1, False, self._model.equilibrium.u.tolist(), token=_SESSION_TOKEN
            )
            connection.publish_message(topics.ack, encode_message(acknowledgement))
        observation = self._create_observation(k, self._measurements[k % _STEP_COUNT])
        observation.token = _SESSION_TOKEN
        connection.publish_message(topics.observation, encode_message(observation))
        await connection.wait_until(lambda: self._find_response(k, start_index), self._timeout)
        response = self._find_response(k, start_index)
        if response is None:
            require_valid_format(connection, self._report, self._expected_format)
            raise self._report.add_fatal_failure(
                check, f"no command with k = {k} was received within {self._timeout:g} s; {advice}"
            )
        self._round_trip_times.append(response.arrival_time - send_time)
        return response.packet

    def _find_response(self, k: int, start_index: int) -> ReceivedPacket[CommandMessage] | None:
        candidates = self._connection.received[start_index:]
        return next((received for received in candidates if received.packet.k == k), None)
