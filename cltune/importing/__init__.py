"""Makes a study of a table that has a row for each run."""
