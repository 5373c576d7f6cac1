"""Running cases, and storing, comparing and rendering their records."""
