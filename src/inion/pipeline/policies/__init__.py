"""Decision policies: when a posterior becomes a command."""
