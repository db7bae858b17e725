"""One evaluator for each kind of evaluation."""
