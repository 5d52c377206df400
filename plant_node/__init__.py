"""The plant node: dynamics, the actuator and the clock."""
