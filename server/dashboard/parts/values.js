// A state's values, which may be any JSON.

/** @import { Column } from "./basics.js" */
/** @import { Field } from "../lib/fields.js" */
/** @import { Value } from "../lib/shapes.js" */
import { h } from "../lib/dom.js";
import { isObject, pick } from "../lib/fields.js";
import { count, UNKNOWN } from "../lib/format.js";
import { Decimal, writeJson } from "../lib/json.js";
import { spellKey, visible } from "../lib/keys.js";
import { figures } from "./basics.js";

/** An object with more fields than this is shown as JSON. */
const MAX_FIELDS = 12;
const MAX_BRIEF_LENGTH = 120;
const MAX_JSON_LENGTH = 50_000;

const FRACTION = new Intl.NumberFormat("en", {
  minimumFractionDigits: 2,
  maximumFractionDigits: 6,
});

/**
 * @param {Value | undefined} value
 * @returns {value is number | bigint | Decimal}
 */
export function isNumber(value) {
  return typeof value === "number" || typeof value === "bigint" || value instanceof Decimal;
}

/** @param {Field} field */
export function labelOf({ path }) {
  return path.map(spellKey).join(".") || "Value";
}

/**
 * A value on one line. A number is exact, unless it starts with `≈`.
 * @param {Value | undefined} value
 */
export function briefText(value) {
  if (value === undefined) return UNKNOWN;
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return count(BigInt(`${value}`));
  if (value instanceof Decimal)
    return value.spelling.replace(/\d+/, (whole) => count(BigInt(whole)));
  if (typeof value === "number") {
    const isEveryday = Math.abs(value) >= 0.001 && Math.abs(value) < 1e15;
    const text = isEveryday ? FRACTION.format(value) : String(Number(value.toPrecision(6)));
    return Number(text.replaceAll(",", "")) === value ? text : `≈${text}`;
  }
  return shortened(writeJson(value), MAX_BRIEF_LENGTH);
}

/** @param {Value | undefined} value */
export function brief(value) {
  const kind = value === null || value === undefined ? "nothing" : !isNumber(value) && "code";
  const title = value !== undefined && shortened(writeJson(value), 10 * MAX_BRIEF_LENGTH);
  return h("bdi.value", { class: kind, dir: "ltr", title }, briefText(value));
}

/**
 * A table's column for each of some fields.
 * @template T
 * @param {T[]} rows
 * @param {Field[]} fields
 * @param {(row: T) => Value | undefined} valueIn
 * @returns {Column<T>[]}
 */
export function valueColumns(rows, fields, valueIn) {
  return fields.map((field) => [
    labelOf(field),
    (row) => brief(pick(valueIn(row), field)),
    rows.some((row) => isNumber(pick(valueIn(row), field))) ? "number" : undefined,
  ]);
}

/**
 * A value with room to itself.
 * @param {Value} value
 */
export function prominent(value) {
  const fields = isObject(value) ? Object.entries(value) : [];
  if (fields.length > 0 && fields.length <= MAX_FIELDS) {
    return figures(fields.map(([name, field]) => [spellKey(name), brief(field)]));
  }
  return isNumber(value) ? h("p.headline", {}, brief(value)) : jsonBlock(value);
}

/** @param {Value} value */
export function jsonBlock(value) {
  return h("pre", { tabindex: 0 }, shortened(writeJson(value, ""), MAX_JSON_LENGTH));
}

/**
 * @param {string} text
 * @param {number} maxLength
 */
function shortened(text, maxLength) {
  return visible(text.slice(0, maxLength)) + (text.length > maxLength ? "…" : "");
}
