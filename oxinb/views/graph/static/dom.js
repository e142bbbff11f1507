/** Strings among the children become text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function button(label, title, onclick) {
  return element("button", { type: "button", title, onclick }, label);
}

function onEnter(target, act) {
  target.addEventListener("keydown", (event) => event.key === "Enter" && act());
}

function describe(nodes, node) {
  const [op, device, reason] = nodes.kinds[nodes.kind[node]];
  return { id: nodes.ids[node], name: nodes.names[node], op, device, reason };
}

function span(start, stop) {
  return Array.from({ length: stop - start }, (_, offset) => start + offset);
}

/** Keeps JupyterLab from taking plain keys for its cells, but not saving or running. Returns what undoes that. */
function keepKeys(root) {
  const look = ({ ctrlKey, metaKey, shiftKey, key, target }) => {
    const forJupyter = ((ctrlKey || metaKey) && key === "s") || ((ctrlKey || shiftKey) && key === "Enter");
    if (root.contains(target)) target.toggleAttribute("data-lm-suppress-shortcuts", !forJupyter);
  };
  window.addEventListener("keydown", look, true);
  return () => window.removeEventListener("keydown", look, true);
}
