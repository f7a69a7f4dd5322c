"""Shows a study in Optuna's tables, for optuna-dashboard."""
