"""The steps of one run: load data, train or reuse a model, evaluate it, and make rows."""
