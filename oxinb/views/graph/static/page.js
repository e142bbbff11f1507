const data = JSON.parse(document.currentScript.previousElementSibling.textContent);
const [folded, opened] = data.scenes;
const update = (change) => graph.update({ ...graph.state, ...change });
const MOST_IN_A_ROW = 4, BOX = { width: 190, height: 40 }, GAP = { x: 16, y: 50 };

/** A node between those that feed it and those that it feeds. A large graph has no opened scene to find it in. */
function neighbourhood(node) {
  const ends = (own) => data.flows.filter((flow) => flow[own] === node).map((flow) => flow[1 - own]).slice(0, MOST_IN_A_ROW);
  const rows = [ends(1), [node], ends(0)], drawing = document.createElementNS(SVG, "g"), boxes = [];
  const width = Math.max(...rows.map((row) => row.length)) * (BOX.width + GAP.x), step = BOX.height + GAP.y;
  const add = (parent, tag, attributes, text = "") => {
    const made = parent.appendChild(document.createElementNS(SVG, tag));
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.textContent = text;
    return made;
  };
  rows.forEach((row, level) => row.forEach((each, at) => {
    const x = width / 2 + (at - row.length / 2) * (BOX.width + GAP.x) + GAP.x / 2, y = GAP.x + level * step;
    const { id, name, op } = describe(data.nodes, each), colour = data.colours[each], above = level === 0;
    const middle = GAP.x + step + (above ? 0 : BOX.height);
    if (level !== 1) add(drawing, "path", { d: `M${x + BOX.width / 2} ${y + (above ? BOX.height : 0)}L${width / 2} ${middle}`, stroke: "gray" });
    const box = add(drawing, "g", { class: "box node", "data-node": id, transform: `translate(${x} ${y})` });
    add(box, "title", {}, name);
    add(box, "rect", { class: "paper halo", ...BOX, rx: 5 });
    add(box, "rect", { class: "tint", ...BOX, rx: 5, fill: colour, stroke: colour, "fill-opacity": 0.2 });
    add(box, "text", { class: "ink", x: 10, y: 17, "font-size": 13, "font-weight": 600 }, op.slice(0, 22));
    add(box, "text", { class: "faint subtitle", x: 10, y: 32, "font-size": 10 }, name.length > 28 ? `…${name.slice(-27)}` : name);
    boxes.push([each, each + 1, x, y, BOX.width, BOX.height]);
  }));
  return { markup: drawing.innerHTML, boxes, width, height: 3 * step, alone: true };
}

/** The scene on show if the node has a box of its own there, or else one in which it has. */
function sceneWith(node, scene) {
  const isDrawn = !scene.alone && scene.boxes.some(([start, stop]) => start === node && stop === node + 1);
  return isDrawn || node < 0 || node >= data.colours.length ? scene : (opened ?? neighbourhood(node));
}

function selection(id, scene) {
  const node = data.nodes.ids.indexOf(id), sections = (data.details[node] ?? []).map((index) => data.sections[index]);
  return { selected: id, details: { id, sections }, scene: sceneWith(node, scene) };
}

const graph = new Graph(document.currentScript.parentElement, {
  select: (id) => update(selection(id, graph.state.scene)),
  colour: (colour) => update({ colour }),
  act: (action, node) => update({ scene: action === "open" ? opened : action === "neighbourhood" ? neighbourhood(node) : folded }),
  can: (action) => ["neighbourhood", "whole"].includes(action) || (Boolean(opened) && ["open", "close"].includes(action)),
});
const costliest = data.nodes.ids[data.nodes.fallbacks[0]] ?? "";
update({ nodes: data.nodes, colourings: data.colourings, colour: "device", ...selection(costliest, folded) });
