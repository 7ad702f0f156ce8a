// Figures as people type them. Each function throws a message that names the field.

/** @type {Record<string, number>} */
const UNITS_S = { ms: 1e-3, s: 1, sec: 1, second: 1, m: 60, min: 60, minute: 60, h: 3600, hour: 3600, d: 86_400, day: 86_400 };

/** A decimal comma is read as such, unless it could separate thousands. @param {string} text @param {string} field */
export function number(text, field) {
  const digits = text.trim().replace(/\s*[%x×]$/i, "");
  if (/^[1-9]\d{0,2},\d{3}$/.test(digits)) {
    throw new Error(`${field}: write "${digits}" as ${digits.replace(",", "")} or as ${digits.replace(",", ".")}`);
  }
  if (!/^(\d+[.,]?\d*|[.,]\d+)$/.test(digits)) throw new Error(`${field}: "${text}" is not a number, such as 1.5`);
  return Number(digits.replace(",", "."));
}

/** Such as "0.4s" or "1h 30m", in seconds. @param {string} text @param {string} field @param {string} [bareUnit] That of a bare number. */
export function duration(text, field, bareUnit = "") {
  const terms = text.trim().toLowerCase().split(/(?<=[a-z])\s*(?=\d)/);
  let seconds = 0;
  for (const term of terms) {
    const [, amount, written] = /^([\d.,]+)\s*([a-z]*)$/.exec(term) ?? [];
    const unit = written || (terms.length === 1 ? bareUnit : "");
    const known = [unit, unit.replace(/s$/, "")].find((name) => Object.hasOwn(UNITS_S, name));
    if (!amount || !known) throw new Error(`${field}: "${text}" is not a time, such as 400ms, 1.5s, 90m or 2d`);
    seconds += number(amount, field) * UNITS_S[known];
  }
  return seconds;
}
