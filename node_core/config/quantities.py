"""Numbers with units, such as "15%" and "10 ms"."""

import re
from collections.abc import Mapping
from decimal import Decimal

from node_core.limits import MAX_MAGNITUDE

_QUANTITY = re.compile(r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?)\s*([a-zµμ%]*)\s*")

# The power of ten of each unit.
NO_UNITS = {"": 0}
PERCENT = {"": 0, "%": -2}
SECONDS = (
    dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 0)
    | dict.fromkeys(("ms", "msec", "msecs", "millis", "millisec", "millisecond", "milliseconds"), -3)
    | dict.fromkeys(("us", "usec", "usecs", "micros", "microsec", "microsecond", "microseconds"), -6)
    | dict.fromkeys(("µs", "µsec", "μs", "μsec"), -6)  # with the micro sign, and with the Greek letter
    | dict.fromkeys(("ns", "nsec", "nsecs", "nanos", "nanosec", "nanosecond", "nanoseconds"), -9)
)


def parse_quantity(value: object, units: Mapping[str, int] = NO_UNITS) -> float | None:
    """Convert a number, or text with one of the `units`, to a float.

    The scaling is decimal, so "15%" gives exactly the float 0.15. The result is None for any other
    value, and for a magnitude above `MAX_MAGNITUDE`.
    """
    if isinstance(value, str):
        match = _QUANTITY.fullmatch(value.lower().replace("−", "-"))
        if not match or match[2] not in units:
            return None
        value = float(Decimal(match[1]).scaleb(units[match[2]]))
    if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= MAX_MAGNITUDE:
        return None
    return float(value)
