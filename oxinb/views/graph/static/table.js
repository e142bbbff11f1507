const PAGE_ROWS = 8;

/** The nodes, a page at a time. */
class NodeTable {
  constructor({ onPick }) {
    this.onPick = onPick;
    this.table = element("table");
    this.status = element("span");
    this.back = button("Previous", "The previous page", () => this.turnTo(this.page - 1));
    this.forward = button("Next", "The next page", () => this.turnTo(this.page + 1));
    const pager = element("div", { className: "oxinb-bar" }, this.back, this.forward, this.status);
    this.root = element("div", { className: "oxinb-nodes" }, this.table, pager);
  }

  show(nodes, listed, caption, colouring, selected) {
    Object.assign(this, { nodes, listed, caption, colouring, selected });
    this.turnTo(Math.floor(Math.max(listed.indexOf(selected), 0) / PAGE_ROWS));
  }

  turnTo(page) {
    this.page = page;
    const first = page * PAGE_ROWS, shown = this.listed.slice(first, first + PAGE_ROWS);
    const { title, values } = this.colouring;
    const extra = values && title !== "reason";
    const cells = (tag, texts) => texts.map((text) => element(tag, { title: text }, text));
    const rows = shown.map((node) => {
      const { id, name, op, device, reason } = describe(this.nodes, node);
      const row = element("tr", { className: node === this.selected ? "selected" : "", tabIndex: 0 },
        ...cells("td", [name, op, device, reason, ...(extra ? [values[node] ?? ""] : [])]));
      row.dataset.node = id;
      row.onclick = () => this.onPick(node);
      onEnter(row, row.onclick);
      return row;
    });
    const head = element("tr", {}, ...cells("th", ["name", "operator", "device", "reason", ...(extra ? [title] : [])]));
    this.table.replaceChildren(element("thead", {}, head), element("tbody", {}, ...rows));
    const total = this.listed.length;
    const range = total ? `${first + 1} to ${first + shown.length} of ${total.toLocaleString("en")}` : "No";
    this.status.textContent = `${range} ${this.caption}`;
    this.back.disabled = !page;
    this.forward.disabled = first + PAGE_ROWS >= total;
  }
}
