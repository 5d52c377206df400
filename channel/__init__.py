"""The channel node: loss, delay, quantization and acknowledgements."""
