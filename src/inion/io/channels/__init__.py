"""Channel classification, units and scaling."""
