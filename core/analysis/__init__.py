"""From each example's outcome to figures with intervals."""
