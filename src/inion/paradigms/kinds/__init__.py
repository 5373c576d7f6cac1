"""Built-in paradigms. Each module defines `PARADIGM`, and is discovered by its name."""
