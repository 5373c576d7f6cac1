"""The conclusion and the HTML report of an evaluation."""
