// The flame graph, with callers above their callees.

const flame = (() => {
  const ROW = 20;
  const NARROWEST = 1.5;
  const graph = $("flame-graph");
  const drawn = new Map(); // frame element to node
  let root, zoomed, current, weight, pixels;

  function treeOf({ nodes, functions }) {
    const top = { name: "all", module: "", depth: 0, self: 0, total: 0, children: [] };
    const path = [top];
    for (const [depth, index, self, total] of nodes) {
      const [name, module] = functions[index];
      const node = {
        name,
        module,
        depth: depth + 1,
        self,
        total,
        parent: path[depth],
        children: [],
      };
      path[depth].children.push(node);
      path[depth + 1] = node;
      if (depth === 0) top.total += total;
    }
    return top;
  }

  // The node of the new tree with the same callers as one of the old.
  function counterpart(old) {
    if (!old?.parent) return root;
    const parent = counterpart(old.parent);
    const isSame = (node) => node.name === old.name && node.module === old.module;
    return parent.children.find(isSame) ?? parent;
  }

  const weightText = (value) =>
    weight === "calls" ? `${countText(value)} calls` : durationText(value);
  const shareText = (value) => `${weightText(value)} (${percentText(value / root.total)})`;
  const matchedWeight = (node) =>
    node.parent && searchMatches(node.name)
      ? node.total
      : node.children.reduce((sum, child) => sum + matchedWeight(child), 0);

  function addFrame(node, left, width) {
    const frame = element("div", { className: "frame" }, width * pixels > 24 && node.name);
    const hue = (weight === "cpu_ns" ? sampledHue : tracedHue)(node.name);
    Object.assign(frame.style, {
      left: `${left * 100}%`,
      width: `${width * 100}%`,
      top: `${node.depth * ROW}px`,
      background: !node.parent || isLabel(node.name) ? "var(--neutral)" : hueColour(hue),
    });
    frame.classList.toggle("above", node.depth < zoomed.depth);
    frame.classList.toggle("match", node !== root && searchMatches(node.name));
    frame.classList.toggle("current", node === current);
    drawn.set(frame, node);
  }

  // Returns the greatest depth drawn.
  function addSubtree(node, left, smallest) {
    addFrame(node, left, node.total / zoomed.total);
    let deepest = node.depth;
    for (const child of node.children) {
      if (child.total >= smallest) deepest = Math.max(deepest, addSubtree(child, left, smallest));
      left += child.total / zoomed.total;
    }
    return deepest;
  }

  function summary() {
    const kind = { cpu_ns: " of CPU time, from stack samples", traced_ns: " in traced calls" }[
      weight
    ];
    const matched = $("search").value.trim() && ` · matching: ${shareText(matchedWeight(root))}`;
    return `${weightText(root.total)}${kind ?? ""}${matched}`;
  }

  function draw() {
    if (!root) return;
    drawn.clear();
    pixels = graph.clientWidth;
    $("flame-reset").hidden = zoomed === root;
    $("flame-watch").hidden = zoomed === root || isLabel(zoomed.name);
    $("flame-summary").textContent = root.total ? summary() : "";
    if (!root.total) {
      graph.replaceChildren(
        emptyNote(
          "No CPU time in this span: the program was idle. Give it some work, or choose a longer span.",
        ),
      );
      return;
    }
    for (let above = zoomed.parent; above; above = above.parent) addFrame(above, 0, 1);
    const deepest = addSubtree(zoomed, 0, (zoomed.total * NARROWEST) / pixels);
    graph.style.height = `${(deepest + 1) * ROW}px`;
    graph.replaceChildren(...drawn.keys());
  }

  function describe(node, x, y) {
    showTip(
      x,
      y,
      node.name,
      labelMeanings.get(node.name) ?? node.module,
      `${shareText(node.total)} in all`,
      `${shareText(node.self)} itself`,
    );
  }

  function zoom(node) {
    zoomed = current = node.total ? node : root;
    hideTip();
    draw();
  }

  function neighbour(key) {
    const row = (depth) => [...drawn.values()].filter((node) => node.depth === depth);
    const peers = row(current.depth);
    const callees = row(current.depth + 1).filter((node) => node.parent === current);
    return {
      ArrowUp: current.parent,
      ArrowDown: callees.sort((a, b) => b.total - a.total)[0],
      ArrowLeft: peers[peers.indexOf(current) - 1],
      ArrowRight: peers[peers.indexOf(current) + 1],
    }[key];
  }

  function onKey(key) {
    if (!root?.total) return false;
    if (key === "Enter" && document.activeElement === graph) zoom(current);
    else if (key === "Escape") zoom(root);
    else if (key.startsWith("Arrow")) {
      current = neighbour(key) ?? current;
      graph.focus({ preventScroll: true });
      draw();
      const frame = graph.querySelector(".current");
      frame?.scrollIntoView({ block: "nearest" });
      const box = frame?.getBoundingClientRect();
      if (box) describe(current, box.left, box.top + 4);
    } else return false;
    return true;
  }

  graph.onclick = ({ target }) => drawn.has(target) && zoom(drawn.get(target));
  graph.onpointermove = ({ target, x, y }) =>
    drawn.has(target) ? describe(drawn.get(target), x, y) : hideTip();
  graph.onpointerleave = graph.onblur = hideTip;
  $("flame-reset").onclick = () => zoom(root);
  $("flame-watch").onclick = () => watches.propose(zoomed.name);

  async function load() {
    const profile = await source.tree();
    weight = profile.weight;
    root = treeOf(profile);
    zoomed = counterpart(zoomed);
    current = counterpart(current);
    draw();
  }

  return { load, draw, onKey };
})();
