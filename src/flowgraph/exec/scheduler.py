"""The scheduler: tagged tokens, fired one node at a time. It defines what a graph means.

A token is a value or a `Dead` marker, and belongs to one `Iteration` of one `Instance` of a frame. A node fires at
most once per iteration, when its tokens have come. An iteration is retired when nothing in it can fire any more.
"""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy import bool_, broadcast_to, full

from flowgraph.exec import diagnosis
from flowgraph.exec.limits import Limits, kernel_failure
from flowgraph.exec.tokens import (
    DEADNESS,
    MISSING,
    NOTHING,
    RELAY,
    Dead,
    Instance,
    Iteration,
    Merging,
    Netlist,
    Station,
    literal_token,
)
from flowgraph.ir.arrays import as_token
from flowgraph.ir.graph import CONTROL_TRIGGER, EXIT, MERGE, NEXT_ITERATION, PLACEHOLDER, SWITCH, Node, Value
from flowgraph.ir.node import VARIABLE
from flowgraph.ir.trace import Path
from flowgraph.ops.primitives import check_predicate
from flowgraph.ops.variables import ASSIGN, CLEAR, HAS_VALUE

if TYPE_CHECKING:
    from random import Random


class Firing(NamedTuple):
    """What the scheduler reports to an observer."""

    node: Node
    # Of the node's inputs. An Enter's and an Exit's outputs are a level further in or out.
    path: Path
    is_live: bool
    inputs: Sequence[Any]
    # One token for each output.
    outputs: Sequence[Any]


class Culprit(NamedTuple):
    """A node that failed, where, and on what inputs if they are known."""

    node: Node
    path: Path
    inputs: Sequence[Any] | None


class Run:
    """One run of a netlist.

    With `serial`, an iteration starts only when the one before has ended. With `shuffle`, ready nodes fire in random
    order. Neither changes the results. `variables` holds the first value of each that has one.
    """

    def __init__(
        self,
        netlist: Netlist,
        feeds: Mapping[Value, Any],
        limits: Limits,
        serial: bool = False,
        shuffle: Random | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> None:
        self.starts, self.variables = variables or {}, dict(variables or {})
        # The accesses that wait for their turn, each after its place in the order of the run.
        self.held: list[tuple[tuple[int, ...], Station, Iteration, list[Any]]] = []
        self.has_turn = False
        self.culprit: Culprit | None = None
        self.netlist, self.feeds, self.limits, self.serial, self.shuffle = netlist, feeds, limits, serial, shuffle
        self.ready: deque[tuple[Station, Iteration, list[Any]]] = deque()
        self.root = Instance(netlist.frames.root, None)
        self.unfinished = {self.root: None}
        self.fetched = [literal_token(value) for value in netlist.fetches]
        start = self.start_iteration(self.root, 0)
        self.ready += [(station, start, station.template) for station in netlist.sources]
        start.busy = len(self.ready)

    def results(self) -> list[Any]:
        """Fires all that is left, and returns the fetched values."""
        for _ in self.firings(observe=False):
            pass
        for value, token in zip(self.netlist.fetches, self.fetched):
            if token is NOTHING or isinstance(token, Dead):
                raise diagnosis.no_value(value, token, self.unfinished)
            if value.node.kind == VARIABLE and value.node.attributes["variable"] not in self.starts:
                raise diagnosis.unassigned(value.node, ())
        return self.fetched

    def firings(self, observe: bool = True) -> Iterator[Firing]:
        """Fires nodes until none can. This is the one seam for tracing, stepping and profiling.

        It is one long function because a call costs a tenth of a firing.
        """
        ready, limits, shuffle = self.ready, self.limits, self.shuffle
        is_watched = limits.is_timed or shuffle is not None
        while ready or self.give_turn() or self.pass_stalled():
            if is_watched:
                if shuffle is not None:
                    ready.rotate(shuffle.randrange(len(ready)))
                coming = self.coming()
                limits.check(coming.instance.frame.name, coming.number)
            station, iteration, tokens = ready.popleft()
            kind, dead = station.kind, tokens[DEADNESS]

            # What the node sends: a token for each output, then one for its control edges.
            outputs: Sequence[Any]
            if dead is not None and kind is not CONTROL_TRIGGER:
                outputs = (dead,) * station.width
            elif (kernel := station.kernel) is not None:
                try:
                    # Python calls much faster without `*`, and most nodes have two inputs.
                    result = kernel(tokens[0], tokens[1]) if station.arity == 2 else kernel(*tokens[: station.arity])
                except Exception as error:
                    self.culprit = Culprit(station.node, iteration.path(), tokens[: station.arity])
                    raise kernel_failure(station.node, tokens[: station.arity], iteration.path(), error) from error
                outputs = (result, None) if station.width == 2 else (*result, None)
            elif kind is SWITCH:
                if type(tokens[1]) is not bool_:
                    self.require_scalar(station, tokens[1], iteration)
                outputs = (station.untaken[0], tokens[0], None) if tokens[1] else (tokens[0], station.untaken[1], None)
            elif kind is MERGE:
                outputs = tokens
            elif station.uses_variable:
                if (token := self.use_variable(station, tokens, iteration)) is NOTHING:
                    continue
                outputs = (token, None)
            else:
                outputs = (self.feeds[station.node.outputs[0]] if kind is PLACEHOLDER else tokens[0], None)

            # Where it goes. Only three primitives send to another iteration than their own.
            goal: Iteration | None = iteration
            if station.crosses:
                if kind is NEXT_ITERATION:
                    goal = self.next_iteration(station, iteration, outputs[0])
                elif kind is EXIT:
                    goal = self.exit(station, iteration, outputs[0])
                else:
                    self.enter(station, iteration, outputs[0])
                    goal = None

            if goal is not None:
                for port, reader, slot in station.edges:
                    token = outputs[port]
                    if reader is None:
                        self.fetch(slot, token)
                        continue
                    if reader.kind is MERGE:
                        if (inputs := self.merge(reader, slot, token, goal)) is None:
                            continue
                    else:
                        inputs = goal.waiting.pop(reader) if reader in goal.waiting else reader.template.copy()
                        inputs[slot] = token
                        if type(token) is Dead:
                            inputs[DEADNESS] = token
                        if inputs[MISSING] > 1:
                            inputs[MISSING] -= 1
                            goal.waiting[reader] = inputs
                            continue
                    goal.busy += 1
                    ready.append((reader, goal, inputs))

            iteration.busy -= 1
            if not iteration.busy:
                self.retire(iteration.instance)
            if observe and kind is not RELAY:
                is_live = outputs[-1] is None
                yield Firing(
                    station.node, iteration.path(), is_live, tokens[: station.arity], outputs[: station.width - 1]
                )

    def coming(self) -> Iteration:
        """The iteration of the next firing."""
        return self.ready[0][1]

    def use_variable(self, station: Station, tokens: list[Any], iteration: Iteration) -> Any:
        """What a Variable or an access sends. An access is held until nothing else can fire, and sends NOTHING."""
        node, name = station.node, station.node.attributes["variable"]
        declared = self.netlist.variables[name].attributes["type"]
        if node.kind == VARIABLE:
            # Without a value it still has to send something, which nothing looks at.
            shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
            return self.starts.get(name, as_token(broadcast_to(full((), 0, declared.dtype), shape)))
        if not self.has_turn:
            heapq.heappush(self.held, (self.netlist.turn(node, iteration), station, iteration, tokens))
            return NOTHING
        self.has_turn = False
        if node.kind == HAS_VALUE:
            return bool_(name in self.variables)
        if node.kind == CLEAR:
            return bool_(self.variables.pop(name, None) is not None)
        if node.kind == ASSIGN:
            if tokens[1].dtype != declared.dtype or not declared.admits(tokens[1].shape):
                raise kernel_failure(node, tokens[1:2], iteration.path(), ValueError(f"the tensor must be {declared}"))
            self.variables[name] = tokens[1]
        if name not in self.variables:
            raise diagnosis.unassigned(node, iteration.path())
        return self.variables[name]

    def give_turn(self) -> bool:
        """All that could come before the first of the held accesses has fired, or is held too."""
        if self.held:
            self.ready.append(heapq.heappop(self.held)[1:])
            self.has_turn = True
        return self.has_turn

    def require_scalar(self, switch: Station, pred: Any, iteration: Iteration) -> None:
        try:
            check_predicate(pred)
        except ValueError as error:
            raise kernel_failure(switch.node, [pred], iteration.path(), error) from error

    def merge(self, station: Station, slot: int, token: Any, iteration: Iteration) -> list[Any] | None:
        """Takes a token. Returns what the Merge sends, if it fires now: on a live input, or when all have come dead."""
        state = iteration.merges.get(station)
        if state is None:
            if type(token) is not Dead and not station.controls:
                iteration.merges[station] = station.won_by[slot]
                return [token, station.positions[slot], None]
            state = iteration.merges[station] = Merging(len(station.controls), station.due[iteration.number > 0])
        if slot >= len(station.positions):
            state.missing_controls -= 1
        elif type(token) is not Dead:
            if state.winner is not None:
                raise diagnosis.race(station.node, state.winner, slot, iteration.path())
            state.token, state.winner = token, slot
        elif state.winner is not None:
            return None
        else:
            state.missing_inputs -= 1
            state.token = token if state.token is NOTHING else state.token
        if state.missing_controls or state.token is NOTHING:
            return None
        if state.winner is not None:
            return [state.token, station.positions[state.winner], None]
        return None if state.missing_inputs else [state.token] * 3

    def fetch(self, position: int, token: Any) -> None:
        earlier = self.fetched[position]
        if earlier is NOTHING or type(earlier) is Dead:
            self.fetched[position] = token
        elif type(token) is not Dead:
            raise diagnosis.fetched_twice(self.netlist.fetches[position])

    def relay(self, station: Station, token: Any, iteration: Iteration) -> None:
        """Has a token that a station sent earlier delivered in an iteration."""
        iteration.busy += 1
        self.ready.append((station.relay, iteration, [token, token if type(token) is Dead else None]))

    def enter(self, station: Station, parent: Iteration, token: Any) -> None:
        frame = self.netlist.frames.writes_in[station.node]
        if (instance := parent.children.get(frame)) is None:
            instance = parent.children[frame] = Instance(frame, parent)
            self.unfinished[instance] = None
            parent.busy += 1
            self.start_iteration(instance, 0)
        instance.missing_enters -= 1
        if station.node.attributes["is_constant"]:
            instance.keep_constant(station, token)
            for iteration in instance.iterations:
                self.relay(station, token, iteration)
        else:
            self.relay(station, token, instance.iterations[0])

    def exit(self, station: Station, iteration: Iteration, token: Any) -> Iteration | None:
        instance = iteration.instance
        if type(token) is Dead:
            iteration.dead_exits[station] = token
            return None
        if station in instance.exited:
            raise diagnosis.exited_twice(station.node, instance.exited[station], iteration.path())
        instance.exited[station] = iteration.number
        return instance.parent

    def next_iteration(self, station: Station, iteration: Iteration, token: Any) -> Iteration | None:
        if type(token) is Dead:
            return None
        instance = iteration.instance
        if iteration is not instance.iterations[-1]:
            return instance.iterations[iteration.number + 1 - instance.iterations[0].number]
        if len(instance.iterations) < instance.parallel_iterations and not self.serial:
            return self.start_iteration(instance, iteration.number + 1)
        instance.deferred.append((station, token))
        return None

    def start_iteration(self, instance: Instance, number: int) -> Iteration:
        if number > self.limits.max_iterations:
            self.limits.check(instance.frame.name, number)
        instance.iterations.append(iteration := Iteration(instance, number))
        for station, tokens in instance.primed.items():
            if tokens[MISSING]:
                iteration.waiting[station] = tokens.copy()
            else:
                iteration.busy += 1
                self.ready.append((station, iteration, tokens))
        for station, token in instance.resent:
            self.relay(station, token, iteration)
        return iteration

    def start_deferred(self, instance: Instance, number: int) -> None:
        following = self.start_iteration(instance, number)
        for station, token in instance.deferred:
            self.relay(station, token, following)
        instance.deferred.clear()

    def pass_stalled(self) -> bool:
        """An iteration never ends if an inner loop lacks an Enter. Later ones go on, so the cap changes no result."""
        stalled = next((instance for instance in self.unfinished if instance.deferred), None)
        if stalled is not None:
            self.start_deferred(stalled, stalled.iterations[-1].number + 1)
        return stalled is not None

    def retire(self, instance: Instance) -> None:
        """Frees the oldest iterations while they are done, and ends the instance with its last."""
        iterations = instance.iterations
        while iterations and not iterations[0].busy and not instance.missing_enters:
            last, done = iterations[-1], iterations.popleft()
            if done.waiting and instance.first_stuck is None:
                instance.first_stuck = done
            if instance.deferred:
                self.start_deferred(instance, last.number + 1)
            elif not iterations and instance.parent is not None:
                self.finish(instance, done, instance.parent)

    def finish(self, instance: Instance, last: Iteration, parent: Iteration) -> None:
        """Each Exit delivers exactly once: if it was never live, it is dead now."""
        for station in self.netlist.exits[instance.frame]:
            if station not in instance.exited:
                self.relay(station, last.dead_exits.get(station) or Dead(station.node, starved=last), parent)
        del parent.children[instance.frame], self.unfinished[instance]
        parent.busy -= 1
        if not parent.busy:
            self.retire(parent.instance)
