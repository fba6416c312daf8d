"""From a target, which only describes V, to what chains need before their first step."""
