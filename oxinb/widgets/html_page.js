function render({ model, el }) {
  // One widget can be on show in several places; only the one that was clicked saves the file.
  const view = String(Math.random());
  const draw = () => {
    el.innerHTML = model.get("html");
  };
  const save = (message, buffers) => {
    if (message.view !== view) return;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(buffers));
    link.download = message.name;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  };
  el.classList.add("oxinb-page");
  el.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-action]");
    if (button) model.send({ ...button.dataset, view });
  });
  model.on("change:html", draw);
  model.on("msg:custom", save);
  draw();
}

export default { render };
