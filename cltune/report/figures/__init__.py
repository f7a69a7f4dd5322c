"""Plotly figures, built as plain dictionaries: validating them as objects takes longer than the analysis."""
