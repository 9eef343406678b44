// The tables, which sort and open.

const text = (title, key) => ({ title, key, show: (value) => plain(value) });
const number = (title, key, show = count) => ({ title, key, show, numeric: true });
const path = (title, key) => ({ ...text(title, key), kind: "name" });
/** A column that a narrow screen leaves out. */
const minor = (column) => ({ ...column, kind: `${column.kind ?? ""} minor` });
const prose = (title, key) => ({ ...text(title, key), kind: "prose" });
const SOURCE = [path("Node", "name"), text("Op", "op")];
const collate = new Intl.Collator("en", { numeric: true }).compare;

/**
 * Builds a table that sorts by any column, and returns a function that replaces its rows.
 * A row with `members` opens to show them, and any row opens to show all its cells in full.
 */
function table(id, columns, rows, sortTitle) {
  let sorted = columns.find((column) => column.title === sortTitle), descending = true;
  let limit = 250; // thousands of rows take seconds to lay out
  const className = (column) => `${column.numeric ? "number" : ""} ${column.kind ?? ""}`;
  const heads = columns.map((column) => {
    const onclick = () => {
      descending = column === sorted ? !descending : Boolean(column.numeric);
      sorted = column;
      draw();
    };
    return make("th", { className: className(column), onclick }, make("button", {}, column.title));
  });
  const body = make("tbody");
  $(id).append(make("thead", {}, make("tr", {}, ...heads)), body);

  function order(list) {
    if (!sorted) return list;
    const { key, numeric } = sorted, sign = descending ? -1 : 1;
    const compare = numeric ? (a, b) => (a ?? 0) - (b ?? 0) : (a, b) => collate(a ?? "", b ?? "");
    return [...list].sort((a, b) => sign * compare(a[key], b[key]));
  }

  function line(row, kind) {
    const cells = columns.map((column) => {
      const shown = cell(row, column);
      const properties = { className: className(column), title: column.numeric ? "" : shown };
      return make("td", properties, column.numeric ? shown : make("bdi", { dir: "ltr" }, shown));
    });
    if (row.members) {
      const onclick = (event) => {
        event.stopPropagation();
        row.open = !row.open;
        draw(row);
      };
      const properties = { onclick, ariaExpanded: String(Boolean(row.open)) };
      cells[0].firstChild.replaceChildren(make("button", properties, plain(row.name)));
    }
    const element = make("tr", { className: kind, tabIndex: 0 }, ...cells);
    let opened = null;
    function toggle() {
      if (opened) opened.remove();
      opened = opened ? null : details(row);
      if (opened) element.after(opened);
    }
    element.onclick = () => getSelection().isCollapsed && toggle();
    element.onkeydown = (event) => { if (event.key === "Enter" && event.target === element) toggle(); };
    return element;
  }

  const cell = (row, column) => (row[column.key] == null ? "" : column.show(row[column.key], row));

  function details(row) {
    const pairs = columns.map((column) => [column.title, cell(row, column)]).filter(([, shown]) => shown.length);
    const items = pairs.flatMap(([title, shown]) => [make("dt", {}, title), make("dd", {}, shown)]);
    return make("tr", { className: "details" }, make("td", { colSpan: columns.length }, make("dl", {}, ...items)));
  }

  /** Draws the rows anew, and gives the focus back to the button of the group `focused`. */
  function draw(focused) {
    const direction = descending ? "descending" : "ascending";
    heads.forEach((head, n) => (head.ariaSort = columns[n] === sorted ? direction : null));
    const lines = order(rows).flatMap((row) => [
      [row, row.members ? "group" : ""],
      ...(row.open ? order(row.members).map((member) => [member, "member"]) : []),
    ]);
    body.replaceChildren(...lines.slice(0, limit).map(([row, kind]) => line(row, kind)));
    body.children[lines.findIndex(([row]) => row === focused)]?.querySelector("button").focus();
    if (lines.length > limit) {
      const onclick = () => { limit *= 4; draw(); };
      const more = make("button", { onclick }, `${count(lines.length - limit)} more rows`);
      body.append(make("tr", {}, make("td", { colSpan: columns.length }, more)));
    }
  }
  draw();
  return (replacement) => { rows = replacement; draw(); };
}
