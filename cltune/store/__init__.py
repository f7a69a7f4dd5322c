"""Where results live: SQL tables beside Optuna's, and a folder for checkpoints and models."""
