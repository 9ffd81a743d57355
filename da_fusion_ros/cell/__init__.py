"""Setting up a cell: the fitted container, its empty reference, the robot's shape and the hand-eye check."""
