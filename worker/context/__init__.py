"""What each step of a run is given: the store, checkpoints, progress and the device."""
