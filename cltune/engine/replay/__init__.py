"""Which examples each update gets, new and remembered."""
