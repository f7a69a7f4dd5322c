"""Checks on plug-ins, on sizes and on the machine."""
