"""The two ways to divide a source's held-back images between selection and its figures."""

# `separate` selects on one half and scores the other. `published` uses all of them for both.
SEPARATE, PUBLISHED = PROTOCOLS = ("separate", "published")
