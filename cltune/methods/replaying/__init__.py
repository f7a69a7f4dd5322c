"""Methods that keep a memory of earlier examples."""
