"""Many runs on any `concurrent.futures.Executor`.

An executor cannot be told to set up its workers, so items are sent without the model. A worker that lacks it says so,
and gets that item again with the session, which it keeps.
"""

from __future__ import annotations

import os
import threading
import uuid
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Mapping, Sized
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import closing
from functools import partial
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from attrs import define

from flowgraph.exec.limits import Limits
from flowgraph.exec.series import Series
from flowgraph.ir.errors import Error, FeedError, GraphError, RunError
from flowgraph.ir.graph import Node, Value
from flowgraph.ir.nests import mapped

if TYPE_CHECKING:
    from flowgraph.exec.session import Feeds, Fetches, Session

_MOST_KEPT = 4
_HOST = uuid.uuid4().hex
_identities: WeakKeyDictionary[Session, str] = WeakKeyDictionary()
# The sessions that this process can run: its own, which threads find without any copy, and those it was sent.
_sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
_kept: deque[Session] = deque(maxlen=_MOST_KEPT)
_lock = threading.Lock()


def map_runs(
    session: Session,
    fetches: Fetches,
    many_feeds: Iterable[Feeds],
    executor: Executor | None,
    in_flight: int,
    progress: bool,
    limits: Mapping[str, Any],
) -> Iterator[Any]:
    if not isinstance(in_flight, Integral) or in_flight < 1:
        raise Error(f"`in_flight` is {in_flight!r}. Make it an integer of 1 or more.")
    if isinstance(many_feeds, Mapping) or not isinstance(many_feeds, Iterable):
        given = type(many_feeds).__name__
        raise FeedError(f"`map` takes many feeds, but got one {given}. Give a list or a generator of dicts.")
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise Error(f"{executor!r:.60} is not an executor. Give one, such as `ThreadPoolExecutor(4)`, or None.")
    if hasattr(executor, "get_executor"):
        raise Error("The futures of a Dask client are not those of an executor. Give `client.get_executor()`.")
    names = _named(session, fetches)
    first = session.series.reserve()
    # Each item that assigns must start from the variables that the one before has left.
    if executor is None or session.assigns(fetches):
        results = _here(session, names, many_feeds, limits, first)
    else:
        results = _elsewhere(_Dispatcher(session, names, limits, executor, first), many_feeds, in_flight)
    results = _counted(results, session.series, first)
    if not progress:
        return results
    from tqdm import tqdm

    return iter(tqdm(results, total=len(many_feeds) if isinstance(many_feeds, Sized) else None, unit="run"))


def _counted(results: Generator[Any], series: Series, first: int) -> Generator[Any]:
    """Leaves the series where a run for each result would have."""
    used = 0
    try:
        with closing(results):
            for result in results:
                used += 1
                yield result
    finally:
        series.release(first, used)


def _named(session: Session, keys: Any) -> Any:
    """A nest of fetches or of the keys of feeds by name, since a tensor would take its whole graph to a worker."""

    def name(key: Any) -> Any:
        if isinstance(key, Node) and not session.graph.node(key).outputs:
            return key.name
        return session.graph.value(key).name if isinstance(key, Value) else key

    return mapped(name, keys)


def _failure(index: int, error: Exception) -> Error:
    """The error of one item, of the same class, with the item's position in its message and as `item`."""
    if not isinstance(error, Error):
        error = RunError(
            f"its executor did not run it ({type(error).__name__}: {error}). Check that the executor is running and, "
            "for other processes, that the feeds and the functions of your own ops pickle."
        )
    failure = error if isinstance(error, GraphError) else type(error)(f"Item {index} of the feeds failed: {error}")
    vars(failure)["item"] = index
    return failure


def _here(
    session: Session, fetches: Fetches, many_feeds: Iterable[Feeds], limits: Mapping[str, Any], first: int
) -> Generator[Any]:
    for index, feeds in enumerate(many_feeds):
        try:
            result = session.run_numbered(first + index, fetches, feeds, Limits(**limits))
        except Error as error:
            raise _failure(index, error) from error.__cause__
        yield result


def _elsewhere(dispatcher: _Dispatcher, many_feeds: Iterable[Feeds], in_flight: int) -> Generator[Any]:
    numbered, window = enumerate(many_feeds), dispatcher.window
    try:
        while True:
            try:
                for index, feeds in islice(numbered, in_flight - len(window)):
                    dispatcher.add(index, feeds)
            except Exception:
                # The source of the feeds has failed. What it gave before is still owed.
                while window:
                    yield dispatcher.oldest_result()
                raise
            if not window:
                return
            yield dispatcher.oldest_result()
    finally:
        for item in window:
            item.future.cancel()


@define
class _Item:
    index: int
    feeds: Feeds
    future: Future[_Reply]
    # How many deliveries of the model had ended when it was sent.
    round: int
    has_model: bool = False


class _Reply(NamedTuple):
    worker: str
    lacks_model: bool
    result: Any = None


class _Dispatcher:
    def __init__(
        self, session: Session, fetches: Fetches, limits: Mapping[str, Any], executor: Executor, first: int
    ) -> None:
        with _lock:
            self._identity = _identities.setdefault(session, uuid.uuid4().hex)
        self.session, self.fetches, self.limits, self.executor = session, fetches, limits, executor
        # The items whose results have not been yielded, oldest first.
        self.window: deque[_Item] = deque()
        self._first, self._round = first, 0

    def add(self, index: int, feeds: Feeds) -> None:
        try:
            if isinstance(feeds, Mapping):
                feeds = dict(zip(_named(self.session, list(feeds)), feeds.values()))
            feeds = _private(feeds)
            future = self._submit(index, feeds, with_model=False)
        except Error as error:
            future = _failed(error)
        self.window.append(_Item(index, feeds, future, self._round))

    def oldest_result(self) -> Any:
        oldest = self.window[0]
        try:
            while not oldest.future.done() or oldest.future.result().lacks_model:
                self._send_again()
                wait([item.future for item in self.window if not item.future.done()], return_when=FIRST_COMPLETED)
        except Error as error:
            raise _failure(oldest.index, error) from error.__cause__
        except Exception as error:
            raise _failure(oldest.index, error) from error
        return self.window.popleft().future.result().result

    def _submit(self, index: int, feeds: Feeds, with_model: bool) -> Future[_Reply]:
        # An edit or an assignment makes it another model, which workers lack.
        graph = self.session.graph
        key = f"{self._identity}-{graph.version}-{len(graph.nodes)}-{self.session.variables.version}"
        with _lock:
            _sessions[key] = self.session
        work = partial(_work, key, self.fetches, self.limits)
        try:
            return self.executor.submit(work, self._first + index, feeds, self.session if with_model else None)
        except Exception as error:
            return _failed(error)

    def _send_again(self) -> None:
        """Resends the items that came back: one with the model for each worker that lacked it, and the rest without."""
        if any(item.has_model and not item.future.done() for item in self.window):
            return
        served: set[str] = set()
        for item in [item for item in self.window if _has_reply(item.future)]:
            if (reply := item.future.result()).lacks_model:
                # A reply from before the last delivery says nothing of what its worker has now.
                item.has_model = reply.worker not in served and item.round == self._round
                if item.has_model:
                    served.add(reply.worker)
                item.future, item.round = self._submit(item.index, item.feeds, item.has_model), self._round
        if served:
            self._round += 1


def _has_reply(future: Future[_Reply]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def _failed(error: Exception) -> Future[_Reply]:
    """An item's error waits for its turn, like any result."""
    future: Future[_Reply] = Future()
    future.set_exception(error)
    return future


def _private(feeds: Any) -> Any:
    """A copy, since a generator may fill the same buffer for its next item while this one still waits."""
    if isinstance(feeds, dict):
        return {key: _private(data) for key, data in feeds.items()}
    if isinstance(feeds, list | tuple):
        return [_private(data) for data in feeds]
    return feeds.copy() if hasattr(feeds, "ndim") and hasattr(feeds, "copy") else feeds


def _work(
    key: str, fetches: Fetches, limits: Mapping[str, Any], number: int, feeds: Feeds, sent: Session | None
) -> _Reply:
    """`number` also keeps an executor that merges equal calls, as Dask's does, from merging two random draws."""
    worker = f"{_HOST}-{os.getpid()}"
    with _lock:
        session = _sessions.get(key)
        if session is None and sent is not None:
            session = _sessions[key] = sent
            _kept.append(sent)
    if session is None:
        return _Reply(worker, True)
    return _Reply(worker, False, session.run_numbered(number, fetches, feeds, Limits(**limits)))
