"""Read users' own data: folders, manifests and archives. Nothing here needs torch."""
