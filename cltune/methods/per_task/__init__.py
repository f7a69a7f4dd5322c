"""Methods that have a network for each task."""
