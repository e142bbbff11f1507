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
    Object.assign(this, { nodes, given: listed, caption, colouring, selected });
    this.order();
    this.turnTo(Math.floor(Math.max(this.listed.indexOf(selected), 0) / PAGE_ROWS));
  }

  get titles() {
    const { title, values } = this.colouring;
    return ["name", "operator", "device", "reason", ...(values && title !== "reason" ? [title] : [])];
  }

  texts(node) {
    const { name, op, device, reason } = describe(this.nodes, node);
    return [name, op, device, reason, this.colouring.values?.[node] ?? ""].slice(0, this.titles.length);
  }

  /** A first click sorts down, a second up, and a third gives the order back. */
  sortBy(title) {
    this.sign = this.sorted === title ? this.sign + 2 : -1;
    this.sorted = this.sign > 1 ? null : title;
    this.order();
    this.turnTo(0);
  }

  order() {
    const column = this.titles.indexOf(this.sorted), { compare } = new Intl.Collator("en", { numeric: true });
    const keyed = column < 0 ? [] : this.given.map((node) => {
      const text = this.texts(node)[column];
      return { node, text, number: text && column > 3 ? Number(text.replaceAll(",", "")) : NaN };
    });
    keyed.sort((a, b) => !a.text - !b.text || this.sign * (a.number - b.number || compare(a.text, b.text)));
    this.listed = column < 0 ? this.given : keyed.map(({ node }) => node);
  }

  turnTo(page) {
    this.page = page;
    const first = page * PAGE_ROWS, shown = this.listed.slice(first, first + PAGE_ROWS);
    const rows = shown.map((node) => {
      const row = element("tr", { className: node === this.selected ? "selected" : "", tabIndex: 0 },
        ...this.texts(node).map((text) => element("td", { title: text }, text)));
      row.dataset.node = this.nodes.ids[node];
      row.onclick = () => this.onPick(node);
      onEnter(row, row.onclick);
      return row;
    });
    const head = element("tr", {}, ...this.titles.map((title) => element("th", {}, element("button",
      { className: "oxinb-link", title: "Sort by it", onclick: () => this.sortBy(title) },
      title + (title !== this.sorted ? "" : this.sign < 0 ? " ↓" : " ↑")))));
    this.table.replaceChildren(element("thead", {}, head), element("tbody", {}, ...rows));
    const total = this.listed.length;
    const range = total ? `${first + 1} to ${first + shown.length} of ${total.toLocaleString("en")}` : "No";
    this.status.textContent = `${range} ${this.listed === this.given ? this.caption : this.caption.split(",")[0]}`;
    this.back.disabled = !page;
    this.forward.disabled = first + PAGE_ROWS >= total;
  }
}
