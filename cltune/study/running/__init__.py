"""Getting the wanted runs trained, stored and shown in the dashboard."""
