"""Turns scans and depth images into frames: in a process of its own on a robot, and in line in lockstep."""
