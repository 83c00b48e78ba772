// One key, followed live: its value, or its windows.

/** @import { Entry, Value } from "../lib/shapes.js" */
/** @import { Followed } from "../lib/watch.js" */
/** @import { Exploring } from "./explorer.js" */
import { h } from "../lib/dom.js";
import { isFinal } from "../lib/feeds.js";
import { nameOf, pick } from "../lib/fields.js";
import { compact, dateTime } from "../lib/format.js";
import { sample } from "../lib/history.js";
import { partsOf, readKey, spellKey } from "../lib/keys.js";
import { statePath } from "../lib/reads.js";
import { follow } from "../lib/watch.js";
import { card, empty, fieldForm, keyText, loaded } from "../parts/basics.js";
import { chooseField } from "../parts/field-chooser.js";
import { trend } from "../parts/line-chart.js";
import { jsonBlock, labelOf, prominent } from "../parts/values.js";
import { keyElements } from "./key-elements.js";
import { FIRST_PAGE_OF_KEY } from "./key-table.js";
import { followedWindows, keyWindows } from "./key-windows.js";

/** @param {Exploring} exploring */
export function keyCard(exploring) {
  const { job, state, query } = exploring;
  const { key } = query;
  const form = keyForm(exploring);
  if (key === undefined) {
    const help = [
      ["Press ", h("kbd", {}, "/"), " and type one, or pick one from the list. Quote an odd key "],
      ["as in JSON: ", h("code", {}, '""'), " or ", h("code", {}, '"a\\u0000b"'), "."],
    ];
    return card(
      "Follow a key",
      undefined,
      form,
      empty("search", "See a key change as events arrive", help),
    );
  }
  const windows = state.window && followedWindows(exploring);
  const feed = follow(statePath(job, state, "watch", { key, ...(windows || {}) }));
  // A key that is longer than --max-key is too large as well, but has no elements.
  if (feed.error?.code === "too_large" && !feed.error.message.includes("--max-key")) {
    const elements = keyElements(exploring, key, feed.error.message);
    return card("Follow a key", undefined, form, h("div.followed", { key }, elements));
  }
  const isStopped = feed.error ? isFinal(feed.error) : ["failed", "cancelled"].includes(job.status);
  const flowing = feed.error ? "Reconnecting" : feed.data ? "Live" : "Connecting";
  const status = isStopped ? "Stopped" : flowing;
  const body = loaded(feed, (followed) => followedKey(exploring, key, followed, !feed.error));
  const indicator = h("span.link", { "data-link": status }, status);
  return card("Follow a key", indicator, form, h("div.followed", { key }, body));
}

/**
 * It has a field for each part of the state's keys.
 * @param {Exploring} exploring
 */
function keyForm({ state, query, link }) {
  const count = state.key_parts;
  const parts = count ? partsOf(query.key) : [query.key];
  const fields = Array.from({ length: count ?? 1 }, (_, at) => {
    const part = parts[at];
    return h("input", {
      id: at === 0 ? "key" : `key-${at + 1}`,
      value: part === undefined ? "" : spellKey(part),
      placeholder: count ? `Part ${at + 1}` : "A key",
      "aria-label": count ? `Part ${at + 1} of the key` : "Key",
      "aria-keyshortcuts": at === 0 ? "/" : undefined,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    });
  });
  /** @param {string[]} texts */
  const lookUp = (...texts) => {
    const typed = texts.map(readKey);
    const key = count ? JSON.stringify(typed) : typed[0];
    location.assign(link({ key: texts.join("") === "" ? undefined : key, ...FIRST_PAGE_OF_KEY }));
  };
  return fieldForm(lookUp, fields, h("button.primary", {}, "Look up"));
}

/**
 * @param {Exploring} exploring
 * @param {string} key
 * @param {Followed} followed
 * @param {boolean} isLive
 */
function followedKey(exploring, key, { entry, removed }, isLive) {
  if (!entry) {
    const title = removed ? `This key is gone: ${removed}` : "No such key";
    return empty("quiet", title, "It will show here as soon as ", keyText(key), " gets an event.");
  }
  const updated = h("span", {}, `Updated ${dateTime(entry.updated_at, false)} UTC`);
  const json = jsonBlock(/** @type {Value} */ (/** @type {unknown} */ (entry)));
  return [
    h("div.key-head", {}, h("h3", {}, keyText(entry.key)), updated),
    entry.windows ? keyWindows(exploring, entry) : liveValue(exploring, entry, isLive),
    h("details", {}, h("summary", {}, "As JSON"), json),
  ];
}

/**
 * A value, and how it has moved while it was followed.
 * @param {Exploring} exploring
 * @param {Entry} entry
 * @param {boolean} isLive
 */
function liveValue(exploring, { key, value = null }, isLive) {
  const { job, state } = exploring;
  const { field, picker } = chooseField(exploring, [value]);
  if (!field || job.status !== "running") return [prominent(value)];
  const series = JSON.stringify([job.id, state.name, key, field]);
  if (isLive) sample(series, Number(pick(value, field)));
  const caption = h(
    "span.label",
    {},
    nameOf(field) !== undefined ? `${labelOf(field)}, while you watch` : "While you watch",
  );
  return [prominent(value), h("div.toolbar", {}, picker, caption), trend(series, compact)];
}
