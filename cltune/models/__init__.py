"""Backbones, which turn inputs into features, and the networks built around them."""
