"""Counts of the packets and bits on a link."""

from node_core.batch_math import Mask, PerRunInt, get_first_run
from node_core.quantizers import Quantizer


class TrafficCounter:
    """One link's traffic in each run. A duplicate is not counted, and neither are headers.

    Attributes
    ----------
    sent, received
        The packets that the sender sent, and those among them that the link did not drop.
    bits
        The bits of the values sent. It is None once a quantizer with unbounded levels has been used.
    """

    def __init__(self) -> None:
        self.sent: PerRunInt = 0
        self.received: PerRunInt = 0
        self.bits: PerRunInt | None = 0
        self._format: tuple[Quantizer, int] | None = None
        self._vector_bits: int | None = 0

    def count_packet(
        self, sent: Mask, lost: Mask, quantizer: Quantizer, size: int, vector_count: int = 1
    ) -> None:
        """Count a packet with `vector_count` vectors of `size` values, in the runs that send it."""
        if sent is False:
            return
        if self._format != (quantizer, size):
            self._format, self._vector_bits = (quantizer, size), quantizer.count_bits(size)
        self.sent = self.sent + sent
        self.received = self.received + (sent if lost is False else sent > lost)
        if self.bits is not None:
            self.bits = (
                None if self._vector_bits is None else self.bits + sent * (vector_count * self._vector_bits)
            )

    def build_report(self) -> dict[str, int | None]:
        """Return the first run's counts."""
        bits = None if self.bits is None else int(get_first_run(self.bits))
        return {
            "sent": int(get_first_run(self.sent)),
            "received": int(get_first_run(self.received)),
            "bits": bits,
        }
