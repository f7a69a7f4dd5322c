"""How much seeds, orders and λ move a score, from the draws of [robustness]."""
