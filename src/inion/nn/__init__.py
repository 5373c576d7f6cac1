"""PyTorch modules: architectures, augmentations, objectives and encoders."""
