function sentence(text) {
  return element("div", { className: "oxinb-sentence" }, text);
}

/** The nodes that it names can be clicked. A long name has lost its middle. */
function finding(nodes, text, onPick) {
  const pieces = text.split(/(?<!\w)'(.+?)'(?!\w)/).map((piece, at) => {
    if (at % 2 === 0) return piece;
    const [head, tail] = piece.split("…");
    const found = nodes.names.flatMap((name, node) => (name === piece || (tail && name.startsWith(head) && name.endsWith(tail)) ? [node] : []));
    return found.length === 1 ? element("button", { className: "oxinb-link", onclick: () => onPick(found[0]) }, `'${piece}'`) : `'${piece}'`;
  });
  return element("div", { className: "oxinb-sentence" }, ...pieces);
}

function heading(title, name, flag = "") {
  return [
    ...(flag ? [element("div", { className: "oxinb-flag" }, flag)] : []),
    element("div", { className: "oxinb-title" }, title),
    element("div", { className: "oxinb-name" }, name),
  ];
}

function section([title, rows]) {
  const pair = (label, text) => element("div", { className: "oxinb-pair" }, element("span", {}, label), element("span", {}, text));
  return element("div", {}, element("div", { className: "oxinb-section" }, title),
    ...rows.map(([label, text]) => (label ? pair(label, text) : sentence(text))));
}

function nodePanel(nodes, node, sections) {
  const { op, name } = describe(nodes, node);
  return [...heading(op, name, node === nodes.fallbacks[0] ? "Costliest fallback" : ""), ...sections.map(section)];
}

function groupPanel(nodes, box, onOpen) {
  const members = span(box.start, box.stop).map((node) => describe(nodes, node));
  const tally = (field) => {
    const counts = new Map();
    for (const each of members) counts.set(each[field], (counts.get(each[field]) ?? 0) + 1);
    return [...counts].sort((a, b) => b[1] - a[1]).map(([label, count]) => [label, count.toLocaleString("en")]);
  };
  return [
    ...heading(`Group of ${members.length.toLocaleString("en")} nodes`, box.shape.querySelector("title").textContent),
    onOpen ? button("Open group", "Or double-click it", onOpen) : sentence("Its nodes are in the table below."),
    section(["Devices", tally("device")]),
    section(["Operators", tally("op")]),
  ];
}
