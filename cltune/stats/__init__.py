"""Numbers about arms and their differences. Nothing here turns them into words."""
