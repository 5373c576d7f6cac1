"""Cases that measure time and memory. Run them on an idle machine."""
