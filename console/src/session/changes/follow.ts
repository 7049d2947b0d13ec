// Finds where some lines of a file are after the file has been edited.
//
// Equal code is not enough, because code repeats. Each copy in the new file belongs to the copy in
// the old file whose surroundings it has. If none belongs to ours, ours is gone.
import type { Range } from "./lines";

/** A hash for each line of a file. A line that is not known has an empty one. */
export type Hashes = string[];

/** FNV-1a. Indentation is ignored, so that code which moves into a block is still found. */
export function hash(line: string): string {
  const text = line.trim();
  let value = 0x811c9dc5;
  for (let at = 0; at < text.length; at++)
    value = Math.imul(value ^ text.charCodeAt(at), 0x1000193);
  return (value >>> 0).toString(36);
}

/** How many lines above and below count as surroundings. */
const REACH = 12;
/** Code belongs to the heading above it, and less to what lies beyond a blank line. */
const WEIGHT_BELOW = 1 / 3;
const WEIGHT_PAST_BLANK = 1 / 4;
const BLANK = hash("");
/** As much likeness as one line that occurs once gives, at the lower edge of the surroundings. */
const ENOUGH = WEIGHT_BELOW / REACH;
/** Only the nearest copies are compared, so that a file of blank lines cannot stall the page. */
const MAX_COPIES = 200;

function copiesOf(code: Hashes, file: Hashes, near: number): number[] {
  const found = [];
  for (let at = file.indexOf(code[0]!); at >= 0; at = file.indexOf(code[0]!, at + 1)) {
    if (code.every((line, offset) => file[at + offset] === line)) found.push(at);
  }
  const distance = (at: number) => Math.abs(at - near);
  return found.sort((one, other) => distance(one) - distance(other)).slice(0, MAX_COPIES);
}

/** Scores how alike the surroundings of two copies are. Rare and close lines count most. */
function likenessIn(before: Hashes, after: Hashes, length: number) {
  const counts = new Map<string, number>();
  for (const line of before) counts.set(line, (counts.get(line) ?? 0) + 1);
  const toward = (step: number, from: number, to: number) => {
    let [score, unbroken, weight] = [0, 0, step > 0 ? WEIGHT_BELOW : 1];
    for (let distance = 1; distance <= REACH; distance++) {
      const line = before[from + step * distance];
      if (line !== "" && line === after[to + step * distance] && unbroken === distance - 1) {
        unbroken++;
      }
      if (line === BLANK) weight *= WEIGHT_PAST_BLANK;
      for (let shift = 0; line && shift <= REACH; shift++) {
        const isAt = (offset: number) => offset > 0 && after[to + step * offset] === line;
        if (isAt(distance + shift) || isAt(distance - shift)) {
          score += weight / counts.get(line)! / (distance + shift);
          break;
        }
      }
    }
    // Where every line repeats, only an untouched stretch says anything.
    return score + (unbroken === REACH && before[from + step] !== undefined ? ENOUGH : 0);
  };
  return (from: number, to: number) =>
    toward(-1, from, to) + toward(1, from + length - 1, to + length - 1);
}

/**
 * Returns where the lines of `range` are in `after`. Code that `isDistinctive` and occurs once is
 * followed even into other surroundings.
 */
export function follow(before: Hashes, range: Range, after: Hashes, isDistinctive: boolean) {
  const [start, length] = [range[0] - 1, range[1] - range[0] + 1];
  const code = before.slice(start, start + length);
  if (code.length < length || code.includes("")) return undefined;
  // Among copies that nothing else tells apart, those below the first edit have moved with it.
  const firstEdit = before.findIndex((line, at) => line !== after[at]);
  const expected = (at: number) =>
    firstEdit >= 0 && at >= firstEdit ? at + after.length - before.length : at;
  const likeness = likenessIn(before, after, length);
  const fit = (from: number, to: number) =>
    likeness(from, to) - Math.abs(to - expected(from)) * 1e-9;
  const rivals = copiesOf(code, before, start).filter((at) => at !== start);
  const copies = copiesOf(code, after, expected(start));
  const isUnique = isDistinctive && rivals.length === 0 && copies.length === 1;
  const found = copies
    .map((at) => ({ at, score: fit(start, at) }))
    .sort((one, other) => other.score - one.score)
    .slice(0, 5)
    .filter(({ at }) => isUnique || likeness(start, at) >= ENOUGH)
    .find(({ at, score }) => rivals.every((rival) => fit(rival, at) <= score));
  return found && ([found.at + 1, found.at + length] as Range);
}
