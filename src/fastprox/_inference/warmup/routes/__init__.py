"""The routes through warm-up. Each has `tune(request)`, which is None where it does not apply or fails."""
