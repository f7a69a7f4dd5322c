"""The user's own code, named as `file.py:attribute` or `module:attribute`."""
