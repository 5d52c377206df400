"""Training DDPG policies, and scenarios as Gymnasium environments. It needs the extra `train`."""
