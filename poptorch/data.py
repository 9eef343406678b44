"""PopTorch's data loaders. Those that are asynchronous use PyTorch's own workers."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import torch
from torch.utils import data

from ..torch_io.internals import pytree
from .batches import batches_per_call
from .enums import DataLoaderMode, SharingStrategy
from .errors import Error, require
from .options import Options


class _Share(data.Sampler[int]):
    """One process's consecutive share of the samples, which each epoch may shuffle anew."""

    def __init__(self, count: int, options: Options, shuffle: bool, batch: int | None) -> None:
        """With a `batch`, all processes get equally many whole batches of that size."""
        own, processes = options.Distributed.processId, options.Distributed.numProcesses
        each, extra = (
            (count // processes // batch * batch, 0) if batch else divmod(count, processes)
        )
        self._count, self._own = count, range(count)[own * each + min(own, extra) :]
        self._own = self._own[: each + (own < extra)]
        require(
            not shuffle or options.random_seed is not None,
            "processes that shuffle must agree on the order: set randomSeed",
        )
        seed: Any = options.random_seed
        self._generator = torch.Generator().manual_seed(seed) if shuffle else None

    def __len__(self) -> int:
        return len(self._own)

    def __iter__(self) -> Iterator[int]:
        if self._generator is None:
            return iter(self._own)
        order = torch.randperm(self._count, generator=self._generator)
        return iter(order[self._own.start : self._own.stop].tolist())


class _Combined(data.Sampler[list[int]]):
    """Joins the batches of a sampler, `count` at a time."""

    def __init__(self, batches: Any, count: int, drop_last: bool) -> None:
        self._batches: Any = data.BatchSampler(batches, count, drop_last)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return (list(chain.from_iterable(batches)) for batches in self._batches)


def _is_column(value: Any) -> bool:
    """Whether `value` is what collating makes of strings: a sequence with one for each sample."""
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str | bytes)


def _rebatched(batches: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    """Yields the samples of collated batches in new ones of this size."""
    held: list[Any] = []
    structure = None
    for batch in batches:
        columns, structure = pytree.tree_flatten(batch, _is_column)
        if not all(torch.is_tensor(x) or _is_column(x) for x in columns):
            raise Error("batches can be joined again only if they hold tensors and strings")
        pairs = zip(held, columns, strict=False)
        held = [torch.cat([a, b]) if torch.is_tensor(a) else a + b for a, b in pairs] or columns
        while len(held[0]) >= size:
            yield pytree.tree_unflatten([x[:size] for x in held], structure)
            held = [x[size:] for x in held]
        held = held if len(held[0]) else []
    if held and not drop_last:
        yield pytree.tree_unflatten(held, structure)


def _prefetched(batches: Iterator[Any]) -> Iterator[Any]:
    try:
        first = list(islice(batches, 1))
    except Exception as error:  # It is the user's code.
        raise Error(f"the process that prefetches has failed to start: {error}") from error
    yield from first
    yield from batches


def _buffer_size(
    buffer_size: int = 3,
    miss_sleep_time_in_ms: float = 0.1,
    load_indefinitely: bool = True,
    early_preload: bool = False,
    sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
) -> int:
    """Returns the one setting of a prefetcher that PyTorch's workers have a use for."""
    return max(buffer_size, 1)


class DataLoader(data.DataLoader):
    """A loader whose batches each serve one call of a model that has the same options."""

    def __init__(
        self,
        options: Options,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: Mapping[str, Any] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        require(isinstance(options, Options), f"expected Options, not {type(options).__name__}")
        self.options, self.mode, count = options._freeze(), mode, batches_per_call(options)
        self.combinedBatchSize = size = None if batch_size is None else batch_size * count
        is_shared = options.Distributed.numProcesses > 1 and auto_distributed_partitioning
        is_rebatched = mode == DataLoaderMode.AsyncRebatched or (
            mode == DataLoaderMode.Async and not drop_last
        )
        self._is_rebatched = is_rebatched and size is not None and batch_sampler is None
        self._drops_last = drop_last
        if batch_sampler is not None:
            require(
                batch_size in (1, None) and not shuffle and not is_shared,
                "a batch_sampler excludes batch_size, shuffle and auto_distributed_partitioning",
            )
            self.combinedBatchSize = None
            kwargs["batch_sampler"] = _Combined(batch_sampler, count, drop_last)
        else:
            kwargs |= {"batch_size": size, "drop_last": drop_last and size is not None}
        if is_shared:
            has_order = issubclass(type(dataset), data.IterableDataset) or "sampler" in kwargs
            require(not has_order, "an iterable dataset or a sampler must partition by itself")
            whole = (size or 1) if drop_last else None
            kwargs["sampler"], shuffle = _Share(len(dataset), options, bool(shuffle), whole), None
        if self._is_rebatched and size is not None:
            pieces = rebatched_worker_size or size
            require(pieces <= size, f"rebatched_worker_size is at most the combined size, {size}")
            kwargs |= {"batch_size": pieces, "drop_last": False}
        if mode != DataLoaderMode.Sync:
            num_workers = max(num_workers, 1)
            ahead = math.ceil(_buffer_size(**async_options or {}) / num_workers)
            kwargs.setdefault("prefetch_factor", max(ahead, 2))
        is_kept = num_workers > 0 and persistent_workers is not False
        super().__init__(
            dataset, shuffle=shuffle, num_workers=num_workers, persistent_workers=is_kept, **kwargs
        )

    def __iter__(self) -> Any:
        batches = super().__iter__()
        if self.mode == DataLoaderMode.Sync:
            return batches
        if self._is_rebatched and self.combinedBatchSize:
            return _rebatched(_prefetched(batches), self.combinedBatchSize, self._drops_last)
        return _prefetched(batches)

    def __len__(self) -> int:
        if not self._is_rebatched or not self.combinedBatchSize:
            return super().__len__()
        samples: Any = (
            self.dataset if isinstance(self.dataset, data.IterableDataset) else self.sampler
        )
        whole, rest = divmod(len(samples), self.combinedBatchSize)
        return whole + (rest > 0 and not self._drops_last)

    def terminate(self) -> None:
        """Ends the workers. The next epoch starts new ones."""
        self._iterator = None


class _Iterated(data.IterableDataset):
    def __init__(self, items: Iterable[Any]) -> None:
        self._items = items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


def _unchanged(item: Any) -> Any:
    return item


class AsynchronousDataAccessor:
    """Has another process prefetch the items of any iterable. Each `iter` starts it again."""

    def __init__(
        self, dataset: Any, *args: Any, rebatched_size: int | None = None, **kwargs: Any
    ) -> None:
        self._dataset, self._size, ahead = dataset, rebatched_size, _buffer_size(*args, **kwargs)
        self._items: Iterator[Any] = iter(())
        if isinstance(dataset, data.DataLoader) and dataset.num_workers:
            self._loader = dataset  # whose workers are those other processes
        else:
            workers = {"num_workers": 1, "prefetch_factor": ahead, "collate_fn": _unchanged}
            self._loader = data.DataLoader(_Iterated(dataset), batch_size=None, **workers)

    def __iter__(self) -> "AsynchronousDataAccessor":
        items = _prefetched(iter(self._loader))
        self._items = _rebatched(items, self._size, drop_last=False) if self._size else items
        return self

    def __next__(self) -> Any:
        return next(self._items)

    def __len__(self) -> int:
        return len(self._dataset)

    def terminate(self) -> None:
        self._items = iter(())
