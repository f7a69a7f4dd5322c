"""Readers for the layouts and file formats in which data comes."""
