// The parts of a state's values that can be shown in a column, charted or ranked by.

/** @import { State, Value } from "./shapes.js" */
import { Decimal } from "./json.js";

const MAY_GIVE_OBJECTS = ["count_by", "first", "last", "lag", "max_by", "min_by"];

/**
 * @typedef {object} Field
 * @property {string[]} path The names that lead to it. It is empty for the whole value.
 * @property {boolean} [isCategory] Of a `count_by`, where one that is missing has had no events.
 */

/**
 * A field's name, as the parameter `by` spells it. The whole value has none.
 * @param {Field} field
 */
export function nameOf({ path }) {
  return path.length > 0 ? path.join(".") : undefined;
}

/**
 * @param {Value | undefined} value
 * @returns {value is { [name: string]: Value }}
 */
export function isObject(value) {
  const isPlain = !Array.isArray(value) && !(value instanceof Decimal);
  return typeof value === "object" && value !== null && isPlain;
}

/**
 * @param {Value | undefined} value
 * @param {Field} field
 * @returns {Value | undefined}
 */
export function pick(value, { path, isCategory }) {
  let found = value;
  for (const name of path) {
    if (!isObject(found)) return undefined;
    found = Object.hasOwn(found, name) ? found[name] : isCategory ? 0 : undefined;
  }
  return found;
}

/**
 * Every field that any of some values has, with each category of a `count_by` as one.
 * @param {State} state
 * @param {(Value | undefined)[]} values
 * @param {number} [maxNames] An object with more names than this is one field.
 * @returns {Field[]}
 */
export function fieldsIn({ fields = [], functions = [] }, values, maxNames = Infinity) {
  /**
   * @param {string[]} path
   * @param {boolean} isCategory
   */
  const inside = (path, isCategory) => {
    const found = values.flatMap((value) => [pick(value, { path }) ?? {}]);
    const names = found.every(isObject) ? [...new Set(found.flatMap(Object.keys))] : [];
    if (names.length === 0 || names.length > maxNames) return [{ path }];
    if (isCategory) names.sort();
    return names.map((name) => ({ path: [...path, name], isCategory }));
  };
  if (fields.length === 0) return inside([], functions[0] === "count_by");
  return fields.flatMap((name, index) =>
    functions[index] === "count_by" ? inside([name], true) : [{ path: [name] }],
  );
}

/**
 * Whether a state's values may have fields that its job does not declare.
 * @param {State} state
 */
export function hasUndeclaredFields({ fields = [], functions = [] }) {
  if (fields.length > 0) return functions.includes("count_by");
  return functions.every((name) => MAY_GIVE_OBJECTS.includes(name));
}

/**
 * The declared fields that can grow too large to be read whole.
 * @param {State} state
 */
export function largeFields({ fields = [], functions = [] }) {
  return fields.filter((_, index) => ["count_by", "last_n"].includes(functions[index] ?? ""));
}

/**
 * The values for the parameter `field` that leave out all that can be too large.
 * @param {State} state
 */
export function smallFields(state) {
  const [large, { fields = [] }] = [largeFields(state), state];
  return fields.filter((name) => !large.includes(name));
}
