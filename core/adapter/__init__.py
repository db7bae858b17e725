"""Make a caller's own model and images fit to be measured, or refuse them.

Only `evaluate` and `certify` come through here. The service's networks are ours, and need none
of it.
"""
