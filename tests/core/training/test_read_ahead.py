"""Validation reads its next chunk while the device works."""

import threading
from queue import SimpleQueue

import pytest
import torch

from shiftproof.core.training.read_ahead import reading_ahead

# Any device but the CPU is read ahead for. On this one, only a chunk's shape arrives.
DEVICE = torch.device("meta")


class Watched:
    """Ten images. A chunk's width tells which is its first."""

    def __init__(self, damaged=None):
        self.damaged, self.reads, self.threads = damaged, SimpleQueue(), set()

    def __len__(self):
        return 10

    def __getitem__(self, positions):
        self.threads.add(threading.current_thread())
        self.reads.put(positions.tolist())
        if self.damaged in positions.tolist():
            raise OSError("damaged")
        return torch.zeros(len(positions), int(positions[0]))


def test_the_next_chunk_is_read_before_it_is_asked_for_and_only_once():
    images, (first, second, last) = Watched(), torch.arange(10).split(4)
    with reading_ahead(images, DEVICE) as read:
        assert read(first).shape == (4, 0)
        assert [images.reads.get(timeout=60) for _ in range(2)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
        assert [read(second).shape, read(last).shape] == [(4, 4), (2, 8)]
    assert images.reads.get() == [8, 9]
    assert images.reads.empty()
    (thread,) = images.threads
    assert not thread.is_alive()


def test_a_chunk_that_is_halved_gets_its_own_images():
    with reading_ahead(Watched(), DEVICE) as read:
        found = [read(torch.arange(*ends)).shape for ends in [(0, 4), (4, 8), (4, 6), (6, 8)]]
    assert found == [(4, 0), (4, 4), (2, 4), (2, 6)]


def test_an_error_comes_with_its_own_chunk():
    with reading_ahead(Watched(damaged=5), DEVICE) as read:
        read(torch.arange(4))
        with pytest.raises(OSError, match="damaged"):
            read(torch.arange(4, 8))
