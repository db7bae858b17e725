"""Read files of weights, and the descriptions that go with them."""
