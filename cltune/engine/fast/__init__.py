"""Ways to train faster that leave the mathematics as it is."""
