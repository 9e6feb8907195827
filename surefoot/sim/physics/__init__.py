"""One robot's true motion and what its lidar and cameras see: a legged one in MuJoCo, or a car."""
