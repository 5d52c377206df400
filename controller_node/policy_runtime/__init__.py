"""The evaluators of an ONNX policy: onnxruntime, and NumPy where onnxruntime is not installed."""
