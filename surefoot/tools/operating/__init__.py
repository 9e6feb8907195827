"""What the page and the terminal share: an operator's controls, and the robot's state in words."""
