"""Network architectures and classification heads."""
