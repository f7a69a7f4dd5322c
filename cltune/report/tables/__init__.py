"""Tables of plain text, and their layouts."""
