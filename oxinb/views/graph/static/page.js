const root = document.currentScript.parentElement;
const data = JSON.parse(document.currentScript.previousElementSibling.textContent);
const update = (change) => graph.update({ ...graph.state, ...change });
let unpacked;

/** The scenes beyond the first: `groups`, each with one group open, and those of neighbourhoods.py. */
function more() {
  const bytes = () => Uint8Array.from(atob(data.more), (each) => each.charCodeAt(0));
  return (unpacked ??= new Response(new Blob([bytes()]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

/** The drawing that it shares with others, under its own nodes' names. */
async function neighbourhood(node) {
  const { drawings, nodes, subtitles } = await more(), [number, members, note] = nodes[node], drawing = drawings[number];
  const layer = Object.assign(document.createElementNS(SVG, "g"), { innerHTML: drawing.markup });
  layer.querySelectorAll(".box.node").forEach((box, at) => {
    box.dataset.node = data.nodes.ids[members[at]];
    box.querySelector("title").textContent = data.nodes.names[members[at]];
    box.querySelector(".subtitle").textContent = subtitles[members[at]];
  });
  const boxes = drawing.boxes.map((box, at) => (at < members.length ? [members[at], members[at] + 1, ...box.slice(2)] : box));
  return { ...drawing, markup: layer.innerHTML, boxes, note, alone: true };
}

const draws = (scene, node) => scene.boxes.some(([start, stop]) => start === node && stop === node + 1);

/** The scene on show if the node has a box of its own there, or else one in which it has. */
async function sceneWith(node, scene) {
  if (node >= data.placed || (!scene.alone && draws(scene, node))) return scene;
  if (scene.alone) return neighbourhood(node);
  return [data.scene, ...(await more()).groups].find((each) => draws(each, node)) ?? neighbourhood(node);
}

function selection(id) {
  const sections = (data.details[data.nodes.ids.indexOf(id)] ?? []).map((index) => data.sections[index]);
  return { selected: id, details: { id, sections } };
}

const select = async (id) => update({ ...selection(id), scene: await sceneWith(data.nodes.ids.indexOf(id), graph.state.scene) });
const scenes = { open: (node) => sceneWith(node, data.scene), neighbourhood };
const graph = new Graph(root, {
  select,
  colour: (colour) => update({ colour }),
  act: async (action, node) => update({ scene: (await scenes[action]?.(node)) ?? data.scene }),
  can: (action) => ["neighbourhood", "whole", "close"].includes(action) || (data.opens && action === "open"),
});
update({ nodes: data.nodes, texts: data.texts, colourings: data.colourings, colour: "device", scene: data.scene, ...selection(data.nodes.ids[data.nodes.fallbacks[0]] ?? "") });
document.addEventListener("click", ({ target }) => {
  const link = target.closest("a[data-node]");
  if (link?.hash === `#${root.parentElement.id}`) graph.goTo(data.nodes.ids.indexOf(link.dataset.node));
});
