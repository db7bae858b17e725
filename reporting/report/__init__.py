"""One page that answers the four questions from an experiment's data."""
