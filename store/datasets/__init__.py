"""The datasets that users have registered."""
