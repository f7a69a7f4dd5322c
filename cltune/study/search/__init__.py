"""Which runs an arm wants next, given the results so far."""
