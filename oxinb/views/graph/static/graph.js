/**
 * The toolbar, canvas, details and table. `host` has select(id), colour(title), act(action, node), can(action) and perhaps
 * moved(view), and answers by calling update() with { nodes, texts, scene, colourings, colour, selected, details }.
 * `texts` and `colourings` may follow the rest.
 */
class Graph {
  constructor(parent, host) {
    this.host = host;
    this.views = new Map();
    this.state = {};
    this.canvas = new Canvas({
      onPick: (box) => this.pick(box),
      onOpen: (box) => this.act("open", box.start),
      onClose: (frame) => this.act("close", this.state.scene.frames[frame], frame),
      onMove: (view) => host.moved?.(view),
    });
    this.table = new NodeTable({ onPick: (node) => this.goTo(node) });
    this.colour = element("select", { onchange: () => host.colour(this.colour.value) });
    this.search = element("input", { type: "search", placeholder: "Search nodes, operators and tensors", title: "Enter goes to the next match" });
    this.search.oninput = () => this.find();
    onEnter(this.search, () => {
      this.isNewSearch && this.listed.length ? this.goTo(this.listed[0]) : this.step(this.listed);
      this.isNewSearch = false;
    });
    this.buttons = {
      next: button("Next fallback", "From the costliest down", () => this.step(this.state.nodes.fallbacks)),
      fit: button("Fit", "Show the whole graph", () => this.canvas.fit()),
      neighbourhood: button("Neighbourhood", "Show the selected node and its neighbours alone", () =>
        this.act(this.state.scene.alone ? "whole" : "neighbourhood", this.node)),
      constants: button("Constants", "Show weights and other constants", () => this.act("constants", this.nearest())),
      collapse: button("Collapse all", "Close every group. To close one, click the title of its frame", () => this.act("collapse", this.nearest())),
      fill: button("Full screen", "Escape comes back", () => (document.fullscreenElement ? document.exitFullscreen() : this.root.requestFullscreen())),
    };
    this.verdict = element("div", { className: "oxinb-verdict" });
    this.legend = element("div", { className: "oxinb-bar oxinb-legend" });
    this.details = element("div", { className: "oxinb-details" });
    const toolbar = element("div", { className: "oxinb-bar" },
      element("label", {}, "Colour by ", this.colour), this.search, ...Object.values(this.buttons));
    this.root = element("div", { className: "oxinb-graph", hidden: true }, this.verdict, toolbar,
      element("div", { className: "oxinb-main" }, this.canvas.root, this.details), this.legend, this.table.root);
    parent.append(this.root);
  }

  update(state) {
    const before = this.state, { canvas } = this;
    this.state = state;
    this.root.hidden = !state.nodes;
    if (!state.nodes) return;
    const [newNodes, newScene, newSelection] = ["nodes", "scene", "selected"].map((key) => state[key] !== before[key]);
    this.node = state.nodes.ids.indexOf(state.selected);
    if (newNodes) this.introduce(state.nodes);
    if (newSelection && this.node >= 0 && this.matches && !this.matches.includes(this.node)) {
      this.search.value = ""; // or the table would lack the selected row
      this.match();
    }
    if (newScene || newNodes) canvas.draw(state.scene);
    if (newScene || newSelection || newNodes) this.group = null;
    if (newScene || newNodes || state.colour !== before.colour || state.colourings !== before.colourings) this.paint();

    const box = canvas.boxOf(this.node), anchored = this.anchor && canvas.boxOf(this.anchor.node);
    if (newNodes) this.restoreView(box);
    else if (newScene && (state.scene.alone || before.scene.alone)) canvas.start(box);
    else if (newScene && anchored) canvas.move({ x: anchored.x + this.anchor.dx, y: anchored.y + this.anchor.dy });
    else if (newScene) box ? canvas.lookAt(box) : canvas.start();
    else if (newSelection && state.selected !== this.clicked) canvas.lookAt(box);
    if (newScene || newSelection) this.anchor = this.clicked = null;
    this.refresh();
    if (newSelection || newNodes) this.details.scrollTop = 0;
  }

  introduce(nodes) {
    const costly = new Set(nodes.fallbacks);
    this.everyNode = [...nodes.fallbacks, ...span(0, nodes.ids.length).filter((node) => !costly.has(node))];
    this.verdict.replaceChildren(nodes.verdict, element("span", {}, ` Placement is ${nodes.source}.`));
    this.verdict.classList.toggle("falls-back", costly.size > 0);
    this.match();
  }

  restoreView(box) {
    const { key } = this.state.nodes, known = this.views.get(key);
    this.views.set(key, (this.canvas.view = known ?? {}));
    known ? this.canvas.move({}) : this.canvas.start(box);
  }

  paint() {
    const { colourings, colour } = this.state;
    this.colouring = colourings.find((each) => each.title === colour) ?? colourings[0] ?? { title: colour, legend: [] };
    if (this.listedColourings !== colourings) this.colour.replaceChildren(...colourings.map(({ title }) => element("option", { value: title }, title)));
    this.listedColourings = colourings;
    this.colour.value = this.colouring.title;
    this.canvas.paint(this.colouring);
    const key = (label, className, style = "") => element("span", {}, element("i", { className, style }), label);
    this.legend.replaceChildren(
      ...this.colouring.legend.map(([label, fill]) => key(label, this.colouring.values ? "tinted strongly" : "tinted", `--fill: ${fill}`)),
      ...(this.colouring.title === "reason" ? [] : [key("only on shapes (harmless)", "harmless")]), key("copy between devices", "copy"),
      element("span", {}, "+ group"), element("span", {}, "! warning"));
  }

  refresh() {
    const { nodes, scene, details, selected } = this.state, { group, node, matches, buttons } = this;
    this.canvas.mark("selected", (box) => box === (group ?? this.canvas.boxOf(node)));
    const found = new Set(matches);
    this.canvas.mark("match", (box) => found.size > 0 && span(box.start, box.stop).some((each) => found.has(each)));
    this.listed = group ? span(group.start, group.stop) : (matches ?? this.everyNode);
    const order = nodes.fallbacks.length ? "nodes, the costliest fallbacks first" : "nodes";
    this.table.show(nodes, this.listed, group ? "nodes in the group" : matches ? "matches" : order, this.colouring, node);
    const open = this.host.can("open") && (() => this.act("open", group.start));
    this.details.replaceChildren(...(
      group ? groupPanel(nodes, group, open)
      : node >= 0 ? nodePanel(nodes, node, details?.id === selected ? details.sections : [])
      : [...heading("Findings", "Click a node for its details."), ...(this.state.texts?.findings ?? []).map((text) => finding(nodes, text, (each) => this.goTo(each)))]));
    for (const action of ["neighbourhood", "constants", "collapse"]) buttons[action].hidden = !this.host.can(action);
    buttons.fill.hidden = !document.fullscreenEnabled;
    buttons.next.disabled = !nodes.fallbacks.length;
    buttons.neighbourhood.disabled = !scene.alone && !this.canvas.boxOf(node);
    buttons.neighbourhood.setAttribute("aria-pressed", Boolean(scene.alone));
    buttons.constants.setAttribute("aria-pressed", Boolean(scene.constants));
  }

  /** A node's exact name comes first, then a tensor's, then an operator's, and then any that holds the text. */
  match() {
    const typed = this.search.value.trim(), wanted = typed.toLowerCase(), { names, kind, kinds } = this.state.nodes;
    const texts = (node) => [[names[node]], this.state.texts?.tensors[node] ?? [], [kinds[kind[node]][0]]];
    const tests = [(text) => text === typed, (text) => text.toLowerCase() === wanted, (text) => text.toLowerCase().includes(wanted)];
    const rank = (node) => tests.flatMap((test) => texts(node).map((group) => group.some(test))).indexOf(true);
    const found = () => this.everyNode.filter((node) => texts(node).flat().some(tests[2])).map((node) => [rank(node), node]);
    this.matches = wanted ? found().sort((a, b) => a[0] - b[0]).map(([, node]) => node) : null;
  }

  find() {
    this.isNewSearch = true;
    this.group = null;
    this.match();
    this.refresh();
    if (this.matches?.length) this.canvas.lookAt(this.canvas.boxOf(this.matches[0]));
  }

  step(list) {
    if (list.length) this.goTo(list[(list.indexOf(this.node) + 1) % list.length]);
  }

  goTo(node) {
    this.anchor = null;
    this.canvas.lookAt(this.canvas.boxOf(node));
    this.select(node);
  }

  pick(box) {
    if (box.isGroup) {
      this.group = box;
      return this.refresh();
    }
    this.clicked = box.start === this.node ? null : this.state.nodes.ids[box.start];
    this.select(box.start);
  }

  select(node) {
    this.group = null;
    node === this.node ? this.refresh() : this.host.select(this.state.nodes.ids[node]);
  }

  nearest() {
    const { x, y } = this.canvas.view, distance = (box) => Math.hypot(box.x - x, box.y - y);
    return this.canvas.boxes.filter((box) => box.stop).sort((a, b) => distance(a) - distance(b))[0]?.start ?? -1;
  }

  /** Ask for another scene, in which `node` is to stay where it is on the screen. `about` is a node or a frame. */
  act(action, node, about = node) {
    if (!this.host.can(action)) return;
    const box = this.canvas.boxOf(node), { x, y } = this.canvas.view;
    this.anchor = box && !["close", "collapse"].includes(action) ? { node, dx: x - box.x, dy: y - box.y } : { node, dx: 0, dy: 0 };
    this.host.act(action, about);
  }
}
