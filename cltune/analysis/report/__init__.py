"""Sentences, tables and the pages that hold them."""
