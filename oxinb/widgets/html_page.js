const PIECE_BYTES = 4 * 2 ** 20;

/** Makes `node` like `wanted` in place, so that the focus, half-typed text and opened details survive a redraw. */
function morph(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.dataset?.name !== wanted.dataset?.name) return node.replaceWith(wanted);
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue === wanted.nodeValue || (node.nodeValue = wanted.nodeValue));
  const { value, checked } = wanted;
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const text = wanted.getAttribute(name);
    if (name === "open" || node.getAttribute(name) === text) continue;
    text === null ? node.removeAttribute(name) : node.setAttribute(name, text);
  }
  morphChildren(node, wanted);
  if (node.matches("input:not([type=file]), select") && !node.isBeingTyped) Object.assign(node, { value, checked });
}

function morphChildren(node, wanted) {
  const own = [...node.childNodes], others = [...wanted.childNodes];
  others.forEach((each, at) => (own[at] ? morph(own[at], each) : node.append(each)));
  for (const each of own.slice(others.length)) each.remove();
}

function render({ model, el }) {
  // One widget can be on show in several places; only the one that was clicked saves the file.
  const view = String(Math.random());
  const send = (control, more, buffers) => model.send(
    { ...control.dataset, view, in_jupyter: Boolean(document.getElementById("jupyter-config-data")), ...more }, undefined, buffers);
  const progress = () => {
    const [doing, fraction] = model.get("progress"), bar = el.querySelector("progress");
    if (bar) [bar.value, bar.nextElementSibling.textContent] = [fraction, doing];
  };
  // Leaving a field redraws the page. That must not move a button from under a press that has begun.
  let held = null;
  const hold = ({ target }) => target.closest?.("[data-action]:not(select)") && (clearTimeout(held), (held = setTimeout(letGo, 1500)));
  const letGo = () => held !== null && (clearTimeout(held), (held = null), setTimeout(draw));
  const draw = () => {
    if (held !== null) return;
    morphChildren(el, element("template", { innerHTML: model.get("html") }).content); // escaped by the templates
    progress();
  };
  const save = (message, buffers) => {
    if (message.view !== view) return;
    const link = element("a", { href: URL.createObjectURL(new Blob(buffers)), download: message.name });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  };
  const upload = async (control, file) => {
    for (let start = 0; start < (file.size || 1); start += PIECE_BYTES) {
      const end = start + PIECE_BYTES, piece = await file.slice(start, end).arrayBuffer();
      send(control, { value: file.name, first: start === 0, last: end >= file.size }, [piece]);
    }
  };
  const commit = (field) => {
    field.isBeingTyped = false;
    send(field, { value: String(field.type === "checkbox" ? field.checked : field.value) });
  };

  el.classList.add("oxinb-page");
  el.addEventListener("click", (event) => {
    const control = event.target.closest("[data-action]:not(input, select)");
    if (!control || (event.detail > 1 && control.dataset.action !== "page")) return; // a double click is one
    if (!control.matches(".oxinb-upload")) return send(control);
    const { dataset } = control.cloneNode(), chooser = element("input", { type: "file" });
    chooser.onchange = () => chooser.files[0] && upload({ dataset }, chooser.files[0]);
    chooser.click();
  });
  el.addEventListener("input", ({ target }) => (target.isBeingTyped = target.type === "text"));
  el.addEventListener("change", ({ target }) => target.dataset.action && (target.type !== "text" || target.isBeingTyped) && commit(target));
  el.addEventListener("focusout", ({ target }) => target.isBeingTyped && commit(target));
  el.addEventListener("keydown", ({ key, target }) => {
    if (key === "Enter" && target.type === "text") commit(target); // also unchanged: a file may have been written again
    else if (key === "Enter" && target.role === "tab") target.click();
  });
  model.on("change:html", draw);
  model.on("change:progress", progress);
  model.on("msg:custom", save);
  draw();
  const releaseKeys = keepKeys(el), listening = new AbortController(), { signal } = listening;
  window.addEventListener("pointerdown", hold, { capture: true, signal });
  window.addEventListener("pointerup", letGo, { capture: true, signal });
  return () => {
    releaseKeys();
    listening.abort();
  };
}

export default { render };
