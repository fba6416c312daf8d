"""Effective draws per second among walls and kinks, beside the samplers that users would otherwise run."""
