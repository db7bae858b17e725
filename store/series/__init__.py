"""Result rows gathered by setting, with each figure counted once."""
