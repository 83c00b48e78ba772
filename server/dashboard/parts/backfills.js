// How far each of a job's backfills has come.

/** @import { Job } from "../lib/shapes.js" */
import { h } from "../lib/dom.js";
import { count, duration, percent, UNKNOWN } from "../lib/format.js";
import { latest } from "../lib/history.js";
import { visible } from "../lib/keys.js";
import { card, meter, table } from "./basics.js";

/** @param {Job} job */
export function backfillsCard({ id, states }) {
  const all = states.flatMap(({ name, backfill }) => (backfill ? [{ name, ...backfill }] : []));
  /** @param {(typeof all)[number]} backfill */
  const timeLeft = ({ name, done, total, condition }) => {
    if (condition) return `waiting: ${visible(condition)}`;
    // The source goes on meanwhile, so only what it gains on that counts.
    const gain = (latest(`${id} ${name} backfill`) ?? 0) - (latest(`${id} events`) ?? 0);
    return gain > 0 ? duration((1000 * (total - done)) / gain) : UNKNOWN;
  };
  const rows = table(all, ({ name }) => ({ key: name }), [
    ["State", ({ name }) => h("span.name", {}, name)],
    ["Done", ({ done, total }) => meter(percent(done / (total || 1)), done / total), "number"],
    ["Records", ({ done, total }) => `${count(done)} of ${count(total)}`, "minor"],
    ["Time left", timeLeft, "prose"],
  ]);
  return all.length > 0 && card("Backfills", "each goes live once it has caught up", rows);
}
