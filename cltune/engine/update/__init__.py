"""One update of a stack of runs: its loss, its weights and its optimiser."""
