// How a key is written for people. One that could be misread is quoted as a JSON string, and the
// same spelling can be typed, so every key can be told from every other and looked up.

const UNSEEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}]/gu;
/** Of a shared start that is longer than `MAX_SHARED`, `KEPT` characters are shown at each end. */
const MAX_SHARED = 80;
const KEPT = 20;

/**
 * Escapes the characters that are invisible or that reorder their neighbours, but not line breaks.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(UNSEEN, (character) =>
    character
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );
}

/** @param {string} key */
export function spellKey(key) {
  const isPlain = !/^$|^[" ]| $|\n/.test(key) && visible(key) === key;
  return isPlain ? key : visible(JSON.stringify(key));
}

/**
 * A long spelling without the middle of the start that it shares with another, which would push what
 * tells them apart out of sight.
 * @param {string} spelling
 * @param {string[]} others
 */
export function abridge(spelling, others) {
  if (spelling.length <= MAX_SHARED) return spelling;
  const characters = [...spelling];
  /** @param {string} other */
  const sharedWith = (other) => {
    const theirs = [...other];
    const parting = characters.findIndex((character, at) => character !== theirs[at]);
    return parting < 0 ? characters.length : parting;
  };
  const shared = Math.max(0, ...others.filter((it) => it !== spelling).map(sharedWith));
  if (shared <= MAX_SHARED) return spelling;
  const [start, end] = [characters.slice(0, KEPT), characters.slice(shared - KEPT)];
  return `${start.join("")}⟨${shared - 2 * KEPT} more⟩${end.join("")}`;
}

/**
 * The inverse of `spellKey`. What is not a JSON string stands for itself.
 * @param {string} spelling
 * @returns {string}
 */
export function readKey(spelling) {
  try {
    return spelling.startsWith('"') ? JSON.parse(spelling) : spelling;
  } catch {
    return spelling;
  }
}

/**
 * The parts of a key that has several, or none if it is not such a key.
 * @param {string | undefined} key
 * @returns {string[]}
 */
export function partsOf(key) {
  try {
    const parts = JSON.parse(key ?? "[]");
    return Array.isArray(parts) ? parts.map(String) : [];
  } catch {
    return [];
  }
}
