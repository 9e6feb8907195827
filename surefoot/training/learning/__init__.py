"""The learning algorithms that several methods share. None of them knows a robot."""
