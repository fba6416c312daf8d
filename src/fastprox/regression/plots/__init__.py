"""Pictures of what a regression predicts."""
