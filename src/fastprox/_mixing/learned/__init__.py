"""An estimate of total variation, and a lower bound on it, from a statistic learned to tell two samples apart."""
