"""What there is, by name, with its defaults and valid ranges. Needs only the standard library.

Entries point to their code as `module:attribute`, so reading the catalogue never imports torch.
"""
