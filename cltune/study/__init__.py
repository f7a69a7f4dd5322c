"""Studies: from a study file to stored results. Run it as `python -m cltune.study`."""
