"""Error-controlled integration of a nonlinear plant and its cost. `integrator` combines the methods."""
