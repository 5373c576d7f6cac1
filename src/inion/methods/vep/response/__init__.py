"""The response model: templates predicted from the stimulus, and their online update."""
