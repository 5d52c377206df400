"""What the nodes share: scenarios, packets, quantizers, random streams, the connection, the life cycle."""

__version__ = "0.1.0"  # equal to lossyloop's, which the nodes do not import
