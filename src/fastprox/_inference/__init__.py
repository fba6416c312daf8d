"""The entry points that run chains: sample, evolve, resume and rgo."""
