"""A plant as a device in MicroPython, written for an ESP32.

It has been run on MicroPython's Unix port only. No board was used.

Fill in the settings, put your sensor and actuator in `Rig`, and copy this to the board as main.py.
If the firmware lacks umqtt: `mpremote mip install umqtt.simple`.
"""

import _thread
import json
import math
import time

from umqtt.simple import MQTTClient, MQTTException

WIFI_NAME, WIFI_PASSWORD = "", ""
HOST, PORT = "127.0.0.1", 1883
USER, PASSWORD = None, None
RUN_ID = "rig"

PERIOD_US = 20_000  # the scenario's clock.period
INPUT_RANGE = [(-5.0, 5.0)]  # the lowest and highest value of each input; the scenario's plant.input_limit
SAFE_INPUT = [0.0]  # the input while no commands arrive, and after a sequence
BUFFER_LENGTH = 16  # the most inputs taken from one command; the largest controller.packet_length
POSITION_ONLY = False  # whether to send the output y in place of the state x, for plant_position.toml
WATCHDOG_TIMEOUT_MS = 500  # without a command before SAFE_INPUT applies; also a command's maximum age


class Rig:
    """Simulated hardware (machine.ADC, machine.PWM): a mass on a spring, with very little damping."""

    def __init__(self):
        self.position, self.velocity, self.force = 1.0, 0.0, 0.0
        self.time = time.ticks_ms()

    def read(self):
        """Measure the state."""
        now = time.ticks_ms()
        for _ in range(time.ticks_diff(now, self.time)):
            self.velocity += 0.001 * (self.force - 4 * self.position - 0.01 * self.velocity)
            self.position += 0.001 * self.velocity
        self.time = now
        return [self.position, self.velocity]

    def write(self, v):
        """Drive the actuator."""
        self.read()
        self.force = v[0]


class Device:
    """umqtt blocks while it connects, so a second thread keeps the clock, the buffer and the watchdog going.

    A lock guards the rig and the attributes.
    """

    def __init__(self, rig):
        self.rig = rig
        self.lock = _thread.allocate_lock()
        self.k = 0  # the current step
        self.state = None  # its state message, until that is published
        self.last_command_k = -1  # the k of the last accepted command
        self.used = None  # that k, if the command was accepted in this step
        self.accept_step = 0  # the step in which it was accepted
        self.sequence = []  # its inputs, for that step and the following ones
        self.clock_ms = time.ticks_ms()  # when the clock was last read
        self.elapsed_us = 0  # from the start of the current step until then
        self.apply_input(SAFE_INPUT)
        _thread.start_new_thread(self.run_clock, ())

    def apply_input(self, v, offset=0):
        """Write v to the actuator. Keep it, and its index in the sequence, for the next state message."""
        self.v, self.offset = v, offset
        self.rig.write(v)

    def run_clock(self):
        """Make the steps, whatever the connection does."""
        while True:
            time.sleep_ms(max(1, PERIOD_US // 2000))
            with self.lock:
                self.advance_clock()

    def advance_clock(self):
        """Begin a step if one is due. Steps whose time has passed are skipped."""
        # ticks_ms wraps around, so only the difference of two recent readings is meaningful.
        now = time.ticks_ms()
        self.elapsed_us += 1000 * max(0, time.ticks_diff(now, self.clock_ms))
        self.clock_ms = now
        step_count, self.elapsed_us = divmod(self.elapsed_us, PERIOD_US)
        if step_count:
            self.begin_step(self.k + step_count)

    def begin_step(self, k):
        """Measure, and choose the input that is in force unless this step's command arrives."""
        state = {"k": k, "x": self.rig.read(), "v": self.v, "used": self.used, "offset": self.offset}
        state.update({"buffer": BUFFER_LENGTH, "watchdog": WATCHDOG_TIMEOUT_MS / 1000})
        if POSITION_ONLY:
            state["y"] = state.pop("x")[:1]
        self.k, self.used, self.state = k, None, state
        offset = k - self.accept_step
        if offset * PERIOD_US > WATCHDOG_TIMEOUT_MS * 1000:
            self.apply_input(SAFE_INPUT)
        elif offset < len(self.sequence):
            self.apply_input(self.sequence[offset], offset)
        elif len(self.sequence) > 1:  # a single input is held instead
            self.apply_input(SAFE_INPUT)

    def poll_step(self):
        """Return the current step's state message, or None if it was returned before."""
        with self.lock:
            self.advance_clock()
            state, self.state = self.state, None
        return json.dumps(state) if state else None

    def on_message(self, topic, payload):
        """Apply a command if it is valid, newer than the last one, and neither expired nor early."""
        try:
            command = json.loads(payload)
            k, inputs = command["k"], [command["v"]]
            inputs.extend(command.get("future", []))
            sequence = [clip_input(v) for v in inputs[:BUFFER_LENGTH]]
        except (ValueError, TypeError, KeyError, OverflowError):
            return
        with self.lock:
            is_new = type(k) is int and self.last_command_k < k <= self.k
            if is_new and (self.k - k) * PERIOD_US <= WATCHDOG_TIMEOUT_MS * 1000:
                self.last_command_k, self.used, self.accept_step, self.sequence = k, k, self.k, sequence
                self.apply_input(sequence[0])

    def disable_actuator(self):
        """Apply the safe input, and discard the buffered ones."""
        with self.lock:
            self.sequence = []
            self.apply_input(SAFE_INPUT)


def clip_input(v):
    """Return v within INPUT_RANGE, or raise ValueError if it is not a finite input."""
    if len(v) != len(INPUT_RANGE) or not all(map(math.isfinite, v)):
        raise ValueError("invalid input")
    return [max(low, min(high, v[i])) for i, (low, high) in enumerate(INPUT_RANGE)]


def connect_wifi():
    """Start connecting to the access point."""
    import network

    wlan = network.WLAN(network.STA_IF)
    wlan.active(True)
    wlan.config(pm=wlan.PM_NONE)  # power saving delays packets by 100 ms and more
    wlan.connect(WIFI_NAME, WIFI_PASSWORD)  # it reconnects automatically


def run_connection(device, client, prefix):
    """Connect, and exchange states and commands until the connection fails."""
    try:
        client.connect(timeout=2)
    except TypeError:  # an older umqtt
        client.connect()
    client.sock.setsockopt(6, 1, 1)  # IPPROTO_TCP, TCP_NODELAY: avoids a 40 ms delay
    client.subscribe(prefix + "actuation")
    print("connected")
    while True:
        state = device.poll_step()
        if state:
            client.sock.settimeout(2)  # check_msg clears the timeout
            client.publish(prefix + "state", state)
        if client.check_msg() is None:
            time.sleep_ms(1)


def main(host=HOST, port=PORT, run_id=RUN_ID, user=USER, password=PASSWORD):
    """Run the device, and reconnect after every failure."""
    device = Device(Rig())
    if WIFI_NAME:
        connect_wifi()
    try:
        while True:
            client = MQTTClient("plant-" + run_id, host, port, user, password, keepalive=10)
            client.set_callback(device.on_message)
            try:
                run_connection(device, client, "lossyloop/v1/" + run_id + "/")
            except (OSError, MQTTException, IndexError, AssertionError, MemoryError) as error:
                print("no connection:", repr(error))
            if client.sock:
                client.sock.close()
            time.sleep_ms(200)
    finally:
        device.disable_actuator()


if __name__ == "__main__":
    main()
