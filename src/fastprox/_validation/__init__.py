"""Turn what users pass into clean values, or say what is wrong with it."""
