"""Packs runs into jobs, and has worker processes or a cluster train them."""
