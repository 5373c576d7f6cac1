"""Reference decision tables, which a refactoring must reproduce."""
