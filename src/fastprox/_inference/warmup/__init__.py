"""From a target to tuned chains in equilibrium."""
