function render({ model, el }) {
  const set = (name) => (value) => {
    model.set(name, value);
    model.save_changes();
  };
  let moving;
  const graph = new Graph(el, {
    select: set("selected"),
    colour: set("colour"),
    act: (action, node) => model.send({ action, node }),
    can: () => true,
    moved: (view) => (clearTimeout(moving), (moving = setTimeout(() => model.send({ view }), 100))),
  });
  const latest = {};
  const parsed = (name) => {
    const text = model.get(name);
    if (latest[name]?.text !== text) latest[name] = { text, value: JSON.parse(text) };
    return latest[name].value;
  };
  // Traits that change together are all set before the first event, so the later events find nothing new.
  const update = () => graph.update({
    nodes: parsed("_nodes"),
    texts: parsed("_texts"),
    scene: parsed("_scene"),
    colourings: parsed("_colourings"),
    details: parsed("_details"),
    colour: model.get("colour"),
    selected: model.get("selected"),
  });
  const events = ["_nodes", "_texts", "_scene", "_colourings", "_details", "colour", "selected"].map((name) => `change:${name}`);
  for (const event of events) model.on(event, update);
  update();
  const releaseKeys = keepKeys(el);
  return () => {
    releaseKeys();
    clearTimeout(moving);
    for (const event of events) model.off(event, update);
    graph.canvas.resizing.disconnect();
  };
}

export default { render };
