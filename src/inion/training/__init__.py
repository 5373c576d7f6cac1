"""The training loop, its checkpoints and parallelism, and pre-training runs."""
