// The pieces that every view is made of.

/** @import { Tone } from "../lib/diagnosis.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Feed } from "../lib/feeds.js" */
/** @import { IconName } from "./icons.js" */
import { h } from "../lib/dom.js";
import { abridge, spellKey, visible } from "../lib/keys.js";
import { icon } from "./icons.js";

/**
 * @param {string} title
 * @param {Child} aside
 * @param {Child[]} body
 */
export function card(title, aside, ...body) {
  const head = h("header", {}, h("h2", {}, title), h("div.aside", {}, aside));
  return h("section.card", { "aria-label": title }, head, body);
}

/**
 * @param {IconName} picture
 * @param {string} title
 * @param {Child[]} help
 */
export function empty(picture, title, ...help) {
  return h("div.empty", {}, icon(picture), h("strong", {}, title), h("p", {}, help));
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function note(tone, text) {
  return h("p.note", { class: tone }, icon(tone), h("span", {}, visible(text)));
}

/**
 * Draws a feed's data, or says why there is none. The page as a whole tells of a server that is gone.
 * @template T
 * @param {Feed<T>} feed
 * @param {(data: T) => Child} draw
 * @returns {Child}
 */
export function loaded({ data, error }, draw) {
  if (data !== undefined) {
    const isRefused = error && error.code !== "unreachable";
    return [isRefused && note("warn", `This is out of date: ${error.message}`), draw(data)];
  }
  if (error) return empty("warn", "This could not be read", visible(error.message));
  return h("div.loading", { role: "status", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
}

/**
 * @template T
 * @typedef {[heading: string, cell: (row: T, index: number) => Child, kind?: string]} Column
 * `kind` is a class: `number` aligns right, `minor` is left out on a narrow screen, and `when` is a time.
 */

/**
 * @template T
 * @param {T[]} rows
 * @param {(row: T) => { key: string | number, class?: string | false }} rowProps
 * @param {Column<T>[]} columns
 */
export function table(rows, rowProps, columns) {
  const headings = columns.map(([heading, , kind]) => h("th", { class: kind }, heading));
  const body = rows.map((row, index) => {
    const cells = columns.map(([heading, cell, kind]) =>
      h("td", { class: kind, "data-heading": heading }, cell(row, index)),
    );
    return h("tr", rowProps(row), cells);
  });
  const head = h("thead", {}, h("tr", {}, headings));
  return h("div.scroller", {}, h("table", {}, head, h("tbody", {}, body)));
}

/** @param {[label: string, figure: Child, remark?: Child][]} items */
export function figures(items) {
  const drawn = items.map(([label, figure, remark]) =>
    h("div", {}, h("dt", {}, label), h("dd", {}, figure), remark && h("dd.remark", {}, remark)),
  );
  return h("dl.figures", {}, drawn);
}

/**
 * A figure, and a bar that compares it with its neighbours.
 * @param {Child} figure
 * @param {number} share
 */
export function meter(figure, share) {
  const bar = h("span.bar", { "--share": Math.min(share || 0, 1) });
  return h("span.meter", {}, h("span", {}, figure), bar);
}

/**
 * @param {string} key
 * @param {string[]} [beside] The keys that are listed with it.
 */
export function keyText(key, beside = []) {
  const spelling = spellKey(key);
  const shown = abridge(spelling, beside.map(spellKey));
  const title = shown !== spelling && spelling;
  return h("bdi.key", { class: spelling !== key && "quoted", dir: "ltr", title }, shown);
}

/** @param {string} status */
export function statusPill(status) {
  return h("span.status", { "data-status": status }, status);
}

/**
 * Links of which one is the current choice.
 * @param {string} kind
 * @param {string} label
 * @param {[text: Child, href: string, isCurrent: boolean][]} links
 */
export function choices(kind, label, links) {
  const drawn = links.map(([text, href, isCurrent]) =>
    h("a", { href, "aria-current": isCurrent && "page" }, text),
  );
  return h("nav", { class: kind, "aria-label": label }, drawn);
}

/**
 * A form of one field, whose text is handed over without the browser sending it anywhere.
 * @param {(...texts: string[]) => void} submit
 * @param {Child[]} children
 */
export function fieldForm(submit, ...children) {
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit(...Array.from(event.currentTarget.querySelectorAll("input"), (it) => it.value));
  };
  return h("form.field", { onsubmit }, children);
}

/**
 * A form whose text leads to another address.
 * @param {{ id: string, label: string, hint: string, button: string }} words
 * @param {string | undefined} value
 * @param {(text: string) => string} linkFor
 * @param {Child} [before]
 */
export function textForm({ id, label, hint, button }, value, linkFor, before) {
  const literal = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return fieldForm(
    (text) => location.assign(linkFor(text)),
    before,
    h("input", { id, value, placeholder: hint, "aria-label": label, ...literal }),
    h("button", {}, button),
  );
}
