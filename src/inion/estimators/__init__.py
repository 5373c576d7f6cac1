"""`Decoder`, and the construction of its task and training set."""
