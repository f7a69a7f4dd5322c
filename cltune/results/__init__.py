"""What runs leave behind, and the table of them that the analysis reads."""
