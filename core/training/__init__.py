"""Train on the source domains, and choose a checkpoint on their validation splits."""
