const PIECE_BYTES = 4 * 2 ** 20;

function render({ model, el }) {
  const input = Object.assign(document.createElement("input"), { type: "file", hidden: true });
  const button = document.createElement("button");
  button.className = "jupyter-widgets jupyter-button";
  button.textContent = "Upload";
  button.title = "A model that holds its own weights";
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", async () => {
    const [file] = input.files;
    for (let start = 0; file && start < (file.size || 1); start += PIECE_BYTES) {
      const end = start + PIECE_BYTES;
      const piece = await file.slice(start, end).arrayBuffer();
      model.send({ name: file.name, first: start === 0, last: end >= file.size }, undefined, [piece]);
    }
    input.value = "";
  });
  el.append(button, input);
}

export default { render };
