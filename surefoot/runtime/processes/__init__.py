"""What runs the tick in real time: the control loop, the guardian, and the processes beside them."""
