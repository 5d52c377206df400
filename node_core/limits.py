"""Every limit on input, in one module. docs/scenarios.md lists them for users."""

MAX_STATES = 200
MAX_INPUTS = 50
MAX_MAGNITUDE = 1e100  # of any number in a scenario
MAX_NESTING = 12
MAX_SCENARIO_BYTES = 4 << 20
MAX_RECORDING_BYTES = 64 << 20
MAX_RECORDED_PACKETS = 20_000_000
MAX_REPLAY_BYTES = 2 << 30
MAX_POLICY_BYTES = 64 << 20
MAX_MESSAGE_BYTES = 4 << 20
MAX_REQUEST_BYTES = 256 << 10  # of one live change
MAX_RATE = 20_000  # real-time steps a second
MAX_CHANGE_RATE = 100  # live changes a second
MAX_DELAY_STEPS = 10_000
ACK_WINDOW = 50  # steps for which a controller waits for a late acknowledgement
MAX_PACKET_LENGTH = 100  # inputs in one command
