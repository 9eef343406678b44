"use strict";
// Names come from the model, so they reach the page only as text nodes and attribute values.
const $ = (id) => document.getElementById(id);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function swatch(colour, width = "") {
  const element = make("i");
  Object.assign(element.style, { background: `var(--${colour})`, width });
  return element;
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const rate = (value) => (value === null ? "n/a" : value < 100 ? digits(value) : count(value));
const several = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
const spell = (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`;
const plain = (text) => text.replace(/[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spell);
const label = (node) => plain(node.name ? `${node.name} (${node.op})` : node.op);
const sum = (rows, key) => rows.reduce((total, row) => total + row[key], 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);

function scaled(value, units) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${digits(value / 1000 ** power)} ${units[power]}`;
}
const bytes = (value) => scaled(value, ["B", "kB", "MB", "GB"]);
const seconds = (value) => scaled(value * 1e9, ["ns", "\u00b5s", "ms", "s"]);
