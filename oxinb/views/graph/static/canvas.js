const SVG = "http://www.w3.org/2000/svg";
const READABLE_ZOOM = 0.75;

/** The drawing, with pan and zoom. `view` is the scene's point at the middle of the canvas, and the zoom. */
class Canvas {
  constructor({ onPick, onOpen, onClose, onMove }) {
    this.onMove = onMove;
    this.svg = document.createElementNS(SVG, "svg");
    this.layer = this.svg.appendChild(document.createElementNS(SVG, "g"));
    const hint = element("div", { className: "oxinb-hint" }, "Drag to pan. Click, or hold Ctrl, to zoom with the wheel.");
    this.note = element("div", { className: "oxinb-hint oxinb-note" });
    const zoom = element("div", { className: "oxinb-zoom" },
      button("+", "Zoom in", () => this.zoom(1.4)), button("−", "Zoom out", () => this.zoom(1 / 1.4)));
    this.root = element("div", { className: "oxinb-canvas", tabIndex: 0 }, this.svg, hint, this.note, zoom);
    this.boxes = [];
    this.view = { x: 0, y: 0, zoom: 1 };
    this.resizing = new ResizeObserver(() => this.move({}));
    this.resizing.observe(this.root);

    const boxAt = (event) => this.boxes.find((box) => box.stop && box.shape.contains(event.target));
    this.svg.onclick = (event) => {
      const frame = [...this.layer.querySelectorAll(".closer")].findIndex((each) => each.contains(event.target));
      if (!this.dragged) frame >= 0 ? onClose(frame) : boxAt(event) && onPick(boxAt(event));
    };
    this.svg.ondblclick = (event) => boxAt(event)?.isGroup && onOpen(boxAt(event));
    this.svg.onpointerdown = (event) => this.grab(event);
    this.svg.onpointermove = (event) => this.drag(event);
    this.root.onpointerleave = () => (this.ownsWheel = false);
    this.root.onkeydown = (event) => this.press(event);
    this.root.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  draw(scene) {
    this.scene = scene;
    this.layer.innerHTML = scene.markup; // escaped by svg.py
    this.note.textContent = scene.note ?? "";
    const shapes = this.layer.querySelectorAll(".box");
    this.boxes = scene.boxes.map(([start, stop, x, y, width, height], index) => {
      const shape = shapes[index], tint = shape.querySelector(".tint"), subtitle = shape.querySelector(".subtitle");
      const plain = { colour: tint.getAttribute("fill"), text: subtitle.textContent };
      return { start, stop, x: x + width / 2, y: y + height / 2, isGroup: stop - start > 1, shape, tint, subtitle, plain };
    });
  }

  boxOf(node) {
    return this.boxes.find((box) => box.start <= node && node < box.stop);
  }

  paint({ legend, entries, values }) {
    this.root.classList.toggle("by-value", Boolean(values));
    for (const box of this.boxes.filter((each) => each.stop)) {
      const colour = values ? legend[entries.slice(box.start, box.stop).reduce((a, b) => Math.max(a, b))][1] : box.plain.colour;
      box.tint.setAttribute("fill", colour);
      box.tint.setAttribute("stroke", colour);
      const value = !box.isGroup && values?.[box.start];
      box.subtitle.textContent = value ? (value.length > 18 ? `${value.slice(0, 17)}…` : value) : box.plain.text;
    }
  }

  mark(className, isMarked) {
    for (const box of this.boxes) box.shape.classList.toggle(className, isMarked(box));
  }

  move(change) {
    const { x, y, zoom } = Object.assign(this.view, change);
    const left = this.root.clientWidth / 2 - x * zoom, top = this.root.clientHeight / 2 - y * zoom;
    this.layer.setAttribute("transform", `translate(${left} ${top}) scale(${zoom})`);
    const [across, down] = [this.size.width / 2 / zoom, this.size.height / 2 / zoom];
    if (this.scene && this.root.clientWidth) this.onMove([x - across, y - down, x + across, y + down]);
  }

  get size() {
    return { width: this.root.clientWidth || 560, height: this.root.clientHeight || 420 };
  }

  get fittingZoom() {
    return Math.min(this.size.width / this.scene.width, this.size.height / this.scene.height, 1.1);
  }

  fit() {
    const { left, top, width, height } = this.scene;
    this.move({ x: left + width / 2, y: top + height / 2, zoom: this.fittingZoom });
  }

  /** All of a small scene; of a large one, `box` or else the top. */
  start(box) {
    if (this.fittingZoom >= READABLE_ZOOM) return this.fit();
    const zoom = 0.9, half = this.size.height / 2 / zoom;
    const { x, y } = box ?? this.boxes.reduce((a, b) => (b.y < a.y ? b : a));
    const narrow = this.scene.width * zoom <= this.size.width;
    this.move({ x: narrow ? this.scene.width / 2 : x, y: Math.max(half, Math.min(y, this.scene.height - half)), zoom });
  }

  lookAt(box) {
    if (box) this.move({ x: box.x, y: box.y, zoom: Math.max(this.view.zoom, READABLE_ZOOM) });
  }

  zoom(factor, dx = 0, dy = 0) {
    const { x, y, zoom: before } = this.view;
    const zoom = Math.min(Math.max(before * factor, Math.min(this.fittingZoom, 0.2)), 3);
    this.move({ x: x + dx / before - dx / zoom, y: y + dy / before - dy / zoom, zoom });
  }

  wheel(event) {
    if (!this.scene || !(this.ownsWheel || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    const { left, top, width, height } = this.svg.getBoundingClientRect();
    const factor = Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002));
    this.zoom(factor, event.clientX - left - width / 2, event.clientY - top - height / 2);
  }

  grab(event) {
    this.ownsWheel = true;
    this.dragged = false;
    this.grabbed = { ...this.view, left: event.clientX, top: event.clientY };
  }

  drag(event) {
    if (!(event.buttons & 1)) this.grabbed = null;
    if (!this.grabbed) return;
    const { x, y, zoom, left, top } = this.grabbed;
    const dx = event.clientX - left, dy = event.clientY - top;
    if (!this.dragged && Math.hypot(dx, dy) < 4) return;
    this.dragged = true;
    this.svg.setPointerCapture(event.pointerId);
    this.move({ x: x - dx / zoom, y: y - dy / zoom });
  }

  press(event) {
    const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!step) return;
    event.preventDefault();
    event.stopPropagation();
    const { x, y, zoom } = this.view;
    this.move({ x: x + (80 * step[0]) / zoom, y: y + (80 * step[1]) / zoom });
  }
}
