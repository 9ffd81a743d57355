"""A simulated picking cell: MuJoCo's contact physics, seen through the scene generator's renderer and sensor model."""
