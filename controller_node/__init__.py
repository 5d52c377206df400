"""The controller node: AQC, DDPG, LQR, fixed gains and policy iteration."""
