"""The mode of a potential, its curvature there, and whether it is proper."""
