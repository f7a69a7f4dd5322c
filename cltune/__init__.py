"""Loss-weight studies for continual learning."""
