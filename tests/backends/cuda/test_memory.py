import pytest

from graphcore.backends.cuda import memory


@pytest.fixture
def freed():
    return []


@pytest.fixture
def pool(freed):
    return memory.Pool(bytearray, lambda handle: freed.append(len(handle)))


def test_sizes_are_whole_words(pool):
    assert [len(pool.take(nbytes).handle) for nbytes in (0, 1, 4, 5)] == [4, 4, 4, 8]


def test_a_block_is_reused_only_once_it_is_dropped(pool):
    first = pool.take(8)
    handle, second = first.handle, pool.take(8)
    assert second.handle is not handle
    del first
    assert pool.take(8).handle is handle


def test_it_keeps_as_much_as_is_in_use_and_frees_the_oldest_first(pool, freed, monkeypatch):
    monkeypatch.setattr(memory, "MIN_SPARE", 0)
    used = pool.take(100)
    for nbytes in 40, 48, 52:
        pool.take(nbytes)
    assert not freed
    pool.trim()
    assert freed == [40]
    pool.release()
    assert freed == [40, 48, 52]
    del used
    pool.trim()
    assert freed[-1] == 100


def test_a_growing_size_takes_few_steps_and_little_room():
    sizes = range(1 << 16)
    assert all(size <= memory.roomy(size) <= size * 1.25 for size in sizes)
    assert len(set(map(memory.roomy, sizes))) <= 4 * 16
