// A position in a run, and the tokens that can be seen from it. Each frame is at one of its iterations, inside the
// one that its parent is at. A firing is [is live, ...outputs], as page.py writes it.
class Playback {
  constructor({ frames, nodes, iterations, incidents }) {
    Object.assign(this, { frames, nodes, incidents });
    for (const frame of frames)
      Object.assign(frame, { parent: frames[frame.parent], iterations: [], current: null, wanted: 0 });
    const outermost = { instances: new Map() };
    for (const iteration of iterations) {
      const [frame, parent] = [frames[iteration.frame], iterations[iteration.parent]];
      const { instances } = parent ?? outermost;
      if (!instances.has(frame)) instances.set(frame, []);
      // An instance lists the iterations that the page has of one execution of a loop.
      const instance = instances.get(frame);
      const places = { place: instance.length, position: frame.iterations.length };
      Object.assign(iteration, { frame, parent, instance, instances: new Map(), ...places });
      instance.push(iteration);
      frame.iterations.push(iteration);
    }
    for (const incident of incidents) incident.iteration = iterations[incident.iteration];
    this.goTo(iterations[0]);
  }

  // The loops inside stay as near as they can to the iteration that they were last sent to.
  goTo(iteration) {
    for (let each = iteration; each; each = each.parent) Object.assign(each.frame, { current: each, wanted: each.number });
    for (const frame of this.frames.slice(1)) {
      const around = frame.parent.current;
      if (frame.current?.parent === around) continue;
      const instance = around?.instances.get(frame) ?? [];
      frame.current = instance.findLast(({ number }) => number <= frame.wanted) ?? instance[0] ?? null;
    }
  }

  // Past either end of an inner loop, this moves on into its next or previous execution.
  step(frame, steps) {
    if (frame.current) this.goTo(frame.iterations[frame.current.position + steps] ?? frame.current);
    else if (frame.parent) this.step(frame.parent, steps);
  }

  // The iteration in which a node fired whose tokens are in this one.
  origin(index, iteration) {
    const node = this.nodes[index];
    if (!iteration) return undefined;
    switch (node.kind) {
      case "flowgraph.Enter":
        return node.isConstant || iteration.number === 0 ? iteration.parent : undefined;
      case "flowgraph.NextIteration":
        return Playback.followsGap(iteration) ? undefined : iteration.instance[iteration.place - 1];
      case "flowgraph.Exit": {
        const instance = iteration.instances.get(this.frames[node.firesIn]) ?? [];
        return instance.findLast((each) => each.firings[index]?.[0]) ?? instance.at(-1);
      }
      default:
        return iteration;
    }
  }

  static followsGap({ instance, place, number }) {
    return number !== (instance[place - 1]?.number ?? -1) + 1;
  }

  // What a node does in the current iteration of the frame that it is drawn in.
  firing(index) {
    const { kind, drawnIn } = this.nodes[index];
    const iteration = this.frames[drawnIn].current;
    return (kind === "flowgraph.Enter" ? this.origin(index, iteration) : iteration)?.firings[index];
  }

  // What befell a node in the current iteration, the worst last.
  incidentsAt(index) {
    const { current } = this.frames[this.nodes[index].firesIn];
    return this.incidents.filter(({ node, iteration }) => node === index && iteration === current);
  }

  // What a node gets at one of its data inputs.
  input(reader, slot) {
    const { inputs, firesIn, kind } = this.nodes[reader];
    const [sender, port] = inputs[slot];
    const iteration = this.frames[firesIn].current;
    if (this.nodes[sender].kind === "flowgraph.NextIteration" && iteration && Playback.followsGap(iteration)) {
      // The iteration that sent it was left out, but a Merge tells what it passed on.
      const [, value, winner] = (kind === "flowgraph.Merge" && iteration.firings[reader]) || [];
      return typeof winner === "string" && Number(winner) !== slot ? undefined : value;
    }
    const known = this.incidentsAt(reader).at(-1)?.inputs?.[slot];
    return known ?? this.nodes[sender].literal ?? this.origin(sender, iteration)?.firings[sender]?.[port + 1];
  }

  control(reader, sender) {
    return this.origin(sender, this.frames[this.nodes[reader].firesIn].current)?.firings[sender]?.[0];
  }

  // Follows dead tokens back from a dead node, to the port of the live Switch that they came from.
  causeOfDeath(index) {
    let iteration = this.frames[this.nodes[index].firesIn].current;
    for (;;) {
      const { inputs, controls } = this.nodes[index];
      const dead = [...inputs.filter(Boolean), ...controls.map((control) => [control, -1])]
        .filter(([sender]) => this.nodes[sender].kind !== "flowgraph.NextIteration")
        .map(([sender, port]) => ({ sender, port, at: this.origin(sender, iteration) }))
        .find(({ sender, port, at }) => at?.firings[sender]?.[port + 1] === 0);
      if (!dead || dead.at.firings[dead.sender][0]) return dead;
      [index, iteration] = [dead.sender, dead.at];
    }
  }
}

const playback = new Playback(run);
const { frames, nodes } = playback;
