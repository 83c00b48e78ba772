// JSON whose numbers stay exact: one that a float would round becomes a `bigint` or a `Decimal`.

/** @import { Value } from "./shapes.js" */

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** A number with a point, and more digits than a float has. */
export class Decimal {
  /** @param {string} spelling */
  constructor(spelling) {
    this.spelling = spelling;
  }

  toString() {
    return this.spelling;
  }
}

/**
 * @param {string} text
 * @returns {unknown}
 */
export function parseJson(text) {
  if (!/[\d.]{16}/.test(text)) return JSON.parse(text);
  // Not every browser shows a reviver the digits, so each number is swapped for its place in a list.
  /** @type {string[]} */
  const spellings = [];
  const indexed = text.replace(STRING_OR_NUMBER, (token) =>
    token.startsWith('"') ? token : String(spellings.push(token) - 1),
  );
  return JSON.parse(indexed, (_, value) =>
    typeof value === "number" ? exactNumber(spellings[value] ?? "") : value,
  );
}

/** @param {string} spelling */
function exactNumber(spelling) {
  const number = Number(spelling);
  if (spelling.length < 16 || /[eE]/.test(spelling)) return number;
  if (!spelling.includes(".")) return Number.isSafeInteger(number) ? number : BigInt(spelling);
  return String(number) === spelling ? number : new Decimal(spelling);
}

/**
 * @param {Value} value
 * @param {string} [margin] What starts each line. Without it, all is on one line.
 * @returns {string}
 */
export function writeJson(value, margin) {
  if (typeof value === "string") return JSON.stringify(value);
  if (value === null || typeof value !== "object" || value instanceof Decimal) return String(value);
  const inner = margin === undefined ? undefined : `${margin}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Object.entries(value).map(
    ([name, item]) => (open === "{" ? `${JSON.stringify(name)}: ` : "") + writeJson(item, inner),
  );
  if (inner === undefined || items.length === 0) return `${open}${items.join(", ")}${close}`;
  return `${open}\n${inner}${items.join(`,\n${inner}`)}\n${margin}${close}`;
}
