"""Event sources (annotations, triggers and tables) and label normalisation."""
