"""The changes that training may make to an image."""

# Together, in this order, they are DomainBed's augmentation.
AUGMENTATIONS = ("crop", "flip", "brightness", "contrast", "saturation", "hue", "greyscale")
NEEDING_COLOUR = ("contrast", "saturation", "hue", "greyscale")
