"""A slot's version, and its copy on a device, as programs on the CPU write it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import graphcore as gx
from graphcore.language.tensor import slot_of
from graphcore.runtime.variables import aligned_copy


@dataclass
class OnDevice:
    value: np.ndarray
    shape = (2,)
    copy = replace

    def download(self):
        return aligned_copy(self.value)


@pytest.fixture
def v():
    return gx.Graph().state("v", np.ones(2, np.float32))


def test_every_write_gives_a_new_version_and_no_read_does(v, backend):
    g, slot = v.graph, slot_of(v, "test")
    other = g.state("other", np.ones(2, np.float32))
    add, double = (g.compile([], updates={v: new}, backend=backend) for new in (v + 1, v * 2))
    read = g.compile([], updates={other: v}, backend=backend)
    actions = {
        "a": add,
        "d": double,
        "s": lambda: v.set([1, 2]),
        "t": lambda: gx.transfer_data(other, v, copy=True),
        "l": lambda: gx.load_weights({"v": v}, {"v": np.ones(2, np.float32)}),
    }
    seen = [slot.version]
    for turn in "aaddasadtdalaa":
        actions[turn]()
        assert slot.version not in seen
        seen.append(slot.version)
        read(), v.get()
        assert slot.version == seen[-1]


@pytest.mark.cpu_only
def test_a_read_keeps_the_copy_on_the_device_and_a_write_drops_it(v, backend):
    slot, add = slot_of(v, "test"), v.graph.compile([], updates={v: v + 1}, backend=backend)
    add()
    slot.written_on_device(resident := OnDevice(np.float32([5, 6])))
    assert (slot.shape, slot.on_host) == ((2,), False)
    assert v.graph.compile(v.sum(), backend=backend)() == 11
    assert slot.resident is resident
    add()
    assert (slot.resident, v.get().tolist()) == (None, [6, 7])


@pytest.mark.cpu_only
def test_a_value_moved_in_from_a_device_ends_the_lease_too(v, backend):
    source = v.graph.state("source", np.zeros(2, np.float32))
    add = v.graph.compile([], updates={v: v + 1}, backend=backend)
    add()
    slot_of(source, "test").written_on_device(resident := OnDevice(np.float32([5, 6])))
    gx.transfer_data(source, v)
    assert slot_of(v, "test").resident is resident
    assert slot_of(source, "test").is_empty
    add()
    assert (slot_of(v, "test").resident, v.get().tolist()) == (None, [6, 7])
