// The dashboard's sums and its reading of what people type, without a browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { duration, number } from "../../coordinator/web/parse.js";
import { burnRates } from "../../coordinator/web/service/burn.js";

test("figures are read as they are meant, or refused", () => {
  assert.deepEqual(["1,5", "1.5", "0,125", "99.9 %", "2x"].map((text) => number(text, "Load")), [1.5, 1.5, 0.125, 99.9, 2]);
  assert.deepEqual(["0.4s", "0,4 S", "400", "400 ms", "1h 30m", "2 days"].map((text) => duration(text, "Latency", "ms")), [0.4, 0.4, 0.4, 0.4, 5400, 172_800]);
  for (const text of ["1,500", "1,2,3", "-1", "many"]) assert.throws(() => number(text, "Load"), /^Error: Load: /);
  for (const text of ["5", "1h 30", "soon", "3 constructor"]) assert.throws(() => duration(text, "Expires in"), /is not a time/);
});

test("the burn rate weighs what the objective counts, and has none while the load is unseen", () => {
  const columns = { rps: [1, 1, null], judged_requests: [300, 100, 0], slow_requests: [0, 50, 0], judged_seconds: [2, 2, 0], violation_pct: [0, 100, null] };
  const series = /** @type {import("../../coordinator/web/types.js").Series} */ (columns);
  assert.deepEqual(burnRates(series, { budget: 0.25, countsRequests: true }, 1), [0, 2, null]);
  assert.deepEqual(burnRates(series, { budget: 0.25, countsRequests: true }, Infinity), [0, 0.5, null]);
  assert.deepEqual(burnRates(series, { budget: 0.25, countsRequests: false }, Infinity), [0, 2, null]);
});
