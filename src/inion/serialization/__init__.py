"""The model file, its schema, and migrations from earlier formats."""
