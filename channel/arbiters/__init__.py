"""The shared medium between the channel nodes of several loops: in lockstep or in real time."""
