"""The kinds of evaluation: what each takes from a spec, and which result rows it gives."""
