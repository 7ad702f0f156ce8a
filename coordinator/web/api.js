// The coordinator's JSON API.

import { askForToken, storedToken } from "./token.js";

const READ_TIMEOUT_MS = 10_000;
const POST_TIMEOUT_MS = 60_000;
/** The `Date` header has whole seconds, so a smaller difference between the clocks is noise. */
const CLOCK_NOISE_S = 3;

let clockOffset_s = 0;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The coordinator's time, which the browser's need not match. */
export function now_s() {
  return Date.now() / 1e3 + clockOffset_s;
}

/** @param {string} cluster @param {string} service */
export function servicePath(cluster, service) {
  return `services/${encodeURIComponent(cluster)}/${encodeURIComponent(service)}`;
}

/**
 * Gets `path`, or posts `body` to it.
 * @template T
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<T>}
 */
export async function call(path, body) {
  const token = storedToken();
  const response = await fetch(`api/v1/${path}`, {
    method: body ? "POST" : "GET",
    headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(body ? POST_TIMEOUT_MS : READ_TIMEOUT_MS),
  }).catch(() => {
    throw new Error("the coordinator does not answer");
  });
  if (response.status === 401) {
    if (token === storedToken()) await askForToken();
    return call(path, body);
  }
  if (!response.ok) {
    const answer = await response.json().catch(() => ({}));
    throw new Refusal(response.status, answer.error ?? `the coordinator answered with status ${response.status}`);
  }
  const offset_s = (Date.parse(response.headers.get("Date") ?? "") - Date.now()) / 1e3;
  clockOffset_s = Math.abs(offset_s) > CLOCK_NOISE_S ? offset_s : 0;
  return response.json();
}
