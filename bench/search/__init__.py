"""A search for wrong answers: small random problems, each compared with a reference that owes nothing to fastprox."""
