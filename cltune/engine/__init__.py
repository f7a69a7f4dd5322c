"""The one trainer. It needs only torch, torchvision and NumPy, and knows neither Optuna nor SQL."""
