"""One module for each layout on disk. None decodes an image."""
