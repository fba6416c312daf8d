"""The file format, and checkpoints."""
