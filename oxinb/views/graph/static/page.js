const data = JSON.parse(document.currentScript.previousElementSibling.textContent);
const [folded, opened] = data.scenes;
const update = (change) => graph.update({ ...graph.state, ...change });

function selection(id) {
  const sections = data.details[data.nodes.ids.indexOf(id)] ?? [];
  return { selected: id, details: { id, sections: sections.map((index) => data.sections[index]) } };
}

const graph = new Graph(document.currentScript.parentElement, {
  select: (id) => update(selection(id)),
  colour: (colour) => update({ colour }),
  act: (action) => update({ scene: action === "open" ? opened : folded }),
  can: (action) => Boolean(opened) && ["open", "close"].includes(action),
});
const costliest = data.nodes.ids[data.nodes.fallbacks[0]] ?? "";
update({ nodes: data.nodes, colourings: data.colourings, scene: folded, colour: "device", ...selection(costliest) });
