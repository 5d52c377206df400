"""Mean-square stability certificates for static feedback under packet loss and quantization."""
