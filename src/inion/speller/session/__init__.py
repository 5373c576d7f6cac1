"""The speller session, from the electrode check to the saved text. Runs off the render thread."""
