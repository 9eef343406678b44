"""The data loaders."""

import os

import pytest

from support.modules import STRICT, torch
from support.poptorch import options, poptorch

pytestmark = [*STRICT, pytest.mark.filterwarnings("ignore:This DataLoader will create")]
Mode = poptorch.DataLoaderMode


class Numbers(torch.utils.data.IterableDataset):
    """Each worker yields its own share of 22 numbers."""

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return iter(range(worker.id, 22, worker.num_workers) if worker else range(22))


def lists(loader):
    return [x.tolist() for x in loader]


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("drop_last", [True, False])
def test_a_batch_serves_one_call(mode, drop_last):
    chosen = options(
        deviceIterations=2,
        replicationFactor=4,
        inputReplicaGrouping=(2, poptorch.CommGroupType.Consecutive),
        Training__gradientAccumulation=3,
    )
    samples = [{"n": n, "names": (str(n), n)} for n in range(53)]
    loader = poptorch.DataLoader(
        chosen, samples, 2, drop_last=drop_last, mode=mode, rebatched_worker_size=5
    )
    expected = [*torch.utils.data.DataLoader(samples, 24, drop_last=drop_last)]
    assert (loader.combinedBatchSize, len(loader), loader.options) == (24, len(expected), chosen)
    for _ in range(2):
        for found, wanted in zip(loader, expected, strict=True):
            assert found["n"].equal(wanted["n"]) and found["names"][0] == wanted["names"][0]
        next(iter(loader))
    loader.terminate()


@pytest.mark.parametrize(("mode", "sizes"), [(Mode.Sync, [8, 8, 3, 3]), (Mode.Async, [8, 8, 6])])
def test_rebatching_leaves_one_remainder(mode, sizes):
    found = lists(
        poptorch.DataLoader(options(), Numbers(), 8, num_workers=2, drop_last=False, mode=mode)
    )
    assert [*map(len, found)] == sizes and sorted(n for each in found for n in each) == [*range(22)]


def test_another_process_prefetches_and_persists():
    class Workers:
        __len__, __getitem__ = lambda self: 1, lambda self, n: os.getpid()

    loader = poptorch.DataLoader(
        options(), Workers(), None, mode=Mode.Async, async_options={"buffer_size": 1}
    )
    assert [*loader] == [*loader] != [os.getpid()] and loader.combinedBatchSize is None


def test_a_sampler_s_batches_are_joined():
    sampler, chosen = [[0, 1], [5, 4], [2, 3]], options(deviceIterations=2)
    assert lists(poptorch.DataLoader(chosen, range(6), batch_sampler=sampler)) == [[0, 1, 5, 4]]
    with pytest.raises(AssertionError, match="excludes"):
        poptorch.DataLoader(chosen, range(6), 2, batch_sampler=sampler)


def loaders(*setters, **settings):
    each = (options(Distributed__configureProcessId=(n, 3), **dict(setters)) for n in range(3))
    return [poptorch.DataLoader(chosen, range(11), 2, **settings) for chosen in each]


def test_processes_take_consecutive_shares():
    assert [*map(lists, loaders())] == [[[0, 1]], [[2, 3]], [[4, 5]]]
    assert [*map(lists, loaders(drop_last=False))] == [
        [[0, 1], [2, 3]],
        [[4, 5], [6, 7]],
        [[8, 9], [10]],
    ]
    assert len(loaders(auto_distributed_partitioning=False)[0]) == 5


def test_processes_shuffle_alike():
    each = loaders(("randomSeed", 5), shuffle=True, drop_last=False)
    epochs = [[n for loader in each for x in lists(loader) for n in x] for _ in range(2)]
    assert epochs[0] != epochs[1] and sorted(epochs[0]) == sorted(epochs[1]) == [*range(11)]
    with pytest.raises(AssertionError, match="randomSeed"):
        loaders(shuffle=True)
    with pytest.raises(AssertionError, match="iterable"):
        poptorch.DataLoader(each[0].options, Numbers())


@pytest.mark.parametrize("workers", [0, 1])
def test_an_accessor_prefetches_and_restarts(workers):
    loader = torch.utils.data.DataLoader(range(7), 2, num_workers=workers)
    accessor = poptorch.AsynchronousDataAccessor(
        loader, sharing_strategy=poptorch.SharingStrategy.Fork
    )
    next(iter(accessor))
    assert lists(accessor) == lists(loader) and len(accessor) == 4
    accessor.terminate()
    assert lists(poptorch.AsynchronousDataAccessor(loader, rebatched_size=5)) == [
        [0, 1, 2, 3, 4],
        [5, 6],
    ]


def test_a_prefetcher_that_fails_to_start():
    with pytest.raises(poptorch.Error, match=r"(?s)failed to start.*ZeroDivisionError"):
        next(iter(poptorch.AsynchronousDataAccessor(1 / n for n in range(2))))
