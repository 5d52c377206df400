"""State prediction and Kalman filtering, for the controller and for a model-based sensor trigger."""
