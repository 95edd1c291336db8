// Times are milliseconds since 1970, with fractions, and are shown in one chosen zone.

const LONGEST_SHIFT = 3 * 3_600_000;
let zone = "UTC";
let [wallClock, shortName] = formatsIn(zone);
/** @type {Map<number, number>} */
const offsets = new Map();

/** @param {string} timeZone */
function formatsIn(timeZone) {
  return /** @type {const} */ (["longOffset", "short"]).map(
    (timeZoneName) => new Intl.DateTimeFormat("en-US", { timeZone, timeZoneName }),
  );
}

export function zoneName() {
  return zone;
}

/** An unknown zone means UTC. @param {string} name */
export function setZone(name) {
  try {
    [wallClock, shortName] = formatsIn(name);
    zone = name;
    offsets.clear();
  } catch {
    setZone("UTC");
  }
}

/** How far the zone's clocks are ahead of UTC. @param {number} t */
export function offsetAt(t) {
  const quarterHour = Math.floor(t / 900_000);
  let offset = offsets.get(quarterHour);
  if (offset === undefined) {
    const found = /GMT([+-])(\d+):(\d+)/.exec(wallClock.format(t));
    offset = found ? Number(`${found[1]}1`) * (Number(found[2]) * 60 + Number(found[3])) * 60_000 : 0;
    offsets.set(quarterHour, offset);
  }
  return offset;
}

/** @param {number} t */
function wall(t) {
  return new Date(t + offsetAt(t)).toISOString().slice(0, -1).split("T");
}

/** @param {number} t */
export function day(t) {
  return wall(t)[0];
}

/** Whether the zone's clocks show this time twice, because they are put back. @param {number} t */
function isRepeated(t) {
  const shift = offsetAt(t - LONGEST_SHIFT) - offsetAt(t + LONGEST_SHIFT);
  return shift > 0 && offsetAt(t - shift) !== offsetAt(t + shift);
}

/** A time that comes twice gets the zone's short name. @param {number} t @param {number} [step] The precision, in ms. */
export function clock(t, step = 1) {
  const time = wall(t)[1].slice(0, step >= 60_000 ? 5 : step >= 1000 ? 8 : step >= 100 ? 10 : 12);
  return isRepeated(t) ? `${time} ${shortName.formatToParts(t).at(-1)?.value}` : time;
}

/** @param {number} t @param {number} [step] */
export function stamp(t, step = 1000) {
  return `${day(t)} ${clock(t, step)}`;
}

/** @param {string | null | undefined} text ISO 8601. @param {number} [absent] */
export function parseTime(text, absent = Number.NaN) {
  const t = Date.parse(text ?? "");
  if (Number.isNaN(t)) return absent;
  return t + Number(`0.${/\.\d{3}(\d+)/.exec(text ?? "")?.[1] ?? 0}`);
}

/** @param {number} ms */
export function duration(ms) {
  if (ms < 999.5) return `${ms < 10 ? Number(ms.toFixed(1)) : Math.round(ms)} ms`;
  if (ms < 59_950) return `${Number((ms / 1000).toFixed(1))} s`;
  const seconds = Math.round(ms / 1000);
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (!hours) return `${minutes} min ${seconds % 60} s`;
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** The first time after `after` that the zone's clocks show as a multiple of `step`. @param {number} after @param {number} step */
export function nextRoundTime(after, step) {
  /** @param {number} offset */
  const next = (offset) => (Math.floor((after + offset) / step) + 1) * step - offset;
  // The clocks may change on the way there.
  const offset = offsetAt(next(offsetAt(after)));
  return offsetAt(next(offset)) === offset ? next(offset) : next(offset) + step;
}

/** A time of today without its date, and any other with it. @param {string | null} text ISO 8601. */
export function moment(text) {
  const t = parseTime(text);
  if (Number.isNaN(t)) return "";
  return day(t) === day(Date.now()) ? clock(t, 1000) : stamp(t);
}
