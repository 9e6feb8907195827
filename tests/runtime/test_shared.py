import os

import pytest

from surefoot.runtime.processes.shared import Ring


@pytest.fixture
def ends():
    writer = Ring(8, 32)
    return writer, Ring(8, 32, os.dup(writer.descriptor))


def test_latest_gives_each_newest_message_once(ends):
    writer, reader = ends
    assert reader.latest() is None
    writer.write(b"old")
    writer.write(b"new")
    assert [reader.latest(), reader.latest()] == [b"new", None]


def test_a_slow_reader_loses_the_oldest_and_counts_them(ends):
    writer, reader = ends
    for number in range(20):
        writer.write(bytes([number]))
    assert [message[0] for message in iter(reader.next, None)] == list(range(13, 20))
    assert reader.lost == 13


def test_a_torn_message_is_never_delivered(ends):
    writer, reader = ends
    writer.write(b"a whole message")
    with open(writer.descriptor, "r+b", buffering=0, closefd=False) as memory:
        memory.seek(memory.read().index(b"whole"))
        memory.write(b"W")
    assert reader.latest() is reader.next() is None
    writer.write(b"the next")
    assert (reader.next(), reader.lost) == (b"the next", 1)


def test_an_oversized_message_is_refused(ends):
    with pytest.raises(ValueError, match="does not fit"):
        ends[0].write(bytes(33))
