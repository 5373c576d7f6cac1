"""Building a task, its classes and its method from options and recordings."""
