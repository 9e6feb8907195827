"""Finds, measures and calibrates a robot's devices, with the drives off."""
