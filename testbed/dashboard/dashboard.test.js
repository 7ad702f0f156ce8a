// The dashboard in headless Chromium, against the real demo. Run from the repository's root.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { thresholds } from "../../coordinator/web/format.js";
import { launchBrowser, listen, region, simuscale, watchedPage } from "./harness.js";
/** @import { Page } from "playwright-core" */

const SERVICE = "services/demo/demo";
const MARKUP = `<img src=x id=injected>"'&amp;</td>`;
/** Any state of a service that is seen. The demo begins short of replicas, so it may be in trouble. */
const JUDGED = /^(Met|Missed|Failing now|Needs attention)/;

const browser = await launchBrowser();
// Fewer replicas than it needs, so that it soon scales.
const demo = await simuscale((address) => ["demo", "--duration=10m", "--initial=2", `--dashboard=${address}`]);
after(() => Promise.all([browser.close(), demo.stop()]));

/** @returns {Promise<import("../../coordinator/web/types.js").ServiceView>} */
async function serviceNow() {
  return (await fetch(`${demo.url}api/v1/${SERVICE}`)).json();
}

/** @param {string} name @param {(page: Page) => Promise<void>} steps */
function pageTest(name, steps) {
  test(name, async (context) => {
    const { page, faults } = await watchedPage(browser, demo.url);
    context.after(() => page.close());
    await steps(page);
    assert.deepEqual(faults, []);
  });
}

/** @param {Page} page */
const focused = (page) => page.evaluate(() => document.activeElement?.textContent);

/** @param {Page} page @param {string} text */
async function tabTo(page, text) {
  for (let presses = 0; presses < 40; presses++) {
    await page.keyboard.press("Tab");
    if ((await focused(page)) === text) return;
  }
  assert.fail(`Tab does not reach "${text}"`);
}

/** @param {Page} page */
async function awaitUpdates(page) {
  for (let polls = 0; polls < 3; polls++) await page.waitForResponse("**/api/v1/system");
}

/** @param {Page} page @param {string} label */
async function order(page, label) {
  await page.getByRole("button", { name: label, exact: true }).click();
  await page.getByText(`${label}: acknowledged.`).waitFor();
  return serviceNow();
}

pageTest("one click answers the four questions", async (page) => {
  await page.goto(demo.url);
  await region(page, "Services").getByText(JUDGED).waitFor();
  await region(page, "Nodes").getByText(/cores/).waitFor();
  await page.getByRole("link", { name: "demo" }).click();
  await region(page, "Is the objective met?").getByText(/p95 is [\d.]+ m?s against 600 ms/).waitFor();
  await region(page, "What has it saved?").getByText(/too early to claim a saving/).waitFor();
  await region(page, "Savings").getByText(/Fixed count of \d+.*Kubernetes HPA at 70% CPU/).waitFor();
  await region(page, "How fast the budget burns").getByText(/^[\d.]+×$/).first().waitFor();
  await region(page, "Why this count?").getByText(/ago, scaled \d+ → \d+/).waitFor();
  await region(page, "Decision log").getByText(/^Scaled \d+ → \d+/).first().waitFor();
  await region(page, "The simulation against reality").getByText(/^[\d.]+ m?s$/).first().waitFor();
  assert.equal((await order(page, "Pause scaling")).orders.paused, true);
  assert.equal((await order(page, "Resume scaling")).orders.paused, false);
});

pageTest("a double click orders once, no order is dropped, and outcomes clear", async (page) => {
  /** @type {string[]} */
  const sent = [];
  let release = () => {};
  let gate = Promise.resolve();
  await page.route("**/orders", async (route) => {
    sent.push(route.request().postDataJSON().action);
    await gate;
    await route.continue();
  });
  await page.clock.install();
  await page.goto(`${demo.url}#/${SERVICE}`);
  await page.getByRole("button", { name: "Pause scaling" }).hover();
  // The slowest double click: its second half lands on the button's opposite.
  for (const clickCount of [1, 2]) {
    await page.mouse.down({ clickCount });
    await page.mouse.up({ clickCount });
    await page.getByRole("button", { name: "Resume scaling" }).waitFor();
  }
  assert.equal(await page.getByText("Resume scaling: ").count(), 0);
  gate = new Promise((resolve) => (release = resolve));
  for (const name of ["Resume scaling", "Resume scaling", "Switch to shadow"]) await page.getByRole("button", { name }).click();
  release();
  await page.getByText("Switch to shadow: acknowledged.").waitFor();
  assert.deepEqual(sent, ["pause", "resume", "mode"]);
  await order(page, "Switch to active");
  await region(page, "Overrule").getByText("Switched to active mode").waitFor();
  await order(page, "Use configured mode");
  await page.clock.fastForward(7000);
  assert.equal(await page.getByText(": acknowledged.").count(), 0);
});

pageTest("orders reach the autoscaler and the log", async (page) => {
  await page.goto(`${demo.url}#/${SERVICE}`);
  await region(page, "Why the thresholds last changed").getByText("Chosen").waitFor();
  await page.getByRole("spinbutton", { name: "Replicas", exact: true }).fill("7");
  await page.getByLabel("Expires in").fill("7 min");
  const { pin } = (await order(page, "Pin count")).orders;
  assert.equal(pin?.replicas, 7);
  assert.ok(Math.abs(pin.until_unix_s - Date.now() / 1e3 - 420) < 60);
  await region(page, "Decision log").getByText(/pinned at 7 replicas/i).waitFor();
  assert.equal((await order(page, "Unpin count")).orders.pin, null);
  assert.equal((await order(page, "Switch to shadow")).writes, false);
  await region(page, "Savings").getByText("What ran").waitFor();
  assert.equal((await order(page, "Use configured mode")).spec.mode, "active");
  const rolledBack = await order(page, "Roll back");
  assert.ok(rolledBack.thresholds?.pinned && rolledBack.last_change);
  await page.getByText(/An operator rolled it back \d+ s ago/).waitFor();
  // The count may have moved since the change, so the ladder is read at the rung that the change names.
  const [{ tuning }, { from }] = [rolledBack.thresholds, rolledBack.last_change];
  if (tuning.policy === "demand" && tuning.ladder) {
    tuning.ladder.rungs = tuning.ladder.rungs.filter((rung) => rung.replicas === parseInt(from));
  }
  assert.equal(thresholds(tuning), from);
  assert.equal((await order(page, "Unpin thresholds")).thresholds?.pinned, false);
});

pageTest("the keyboard is enough, and updates leave focus and typing alone", async (page) => {
  await page.goto(demo.url);
  await page.getByRole("link", { name: "demo" }).waitFor();
  await tabTo(page, "demo");
  await awaitUpdates(page);
  await page.keyboard.press("Enter");
  await page.getByRole("table", { name: "Savings" }).waitFor();
  await tabTo(page, "Pause scaling");
  for (const label of ["Pause scaling", "Resume scaling"]) {
    assert.equal(await focused(page), label);
    await page.keyboard.press("Space");
    await page.getByText(`${label}: acknowledged.`).waitFor();
  }

  const chartTime = async () => String(await region(page, "Load").locator(".u-value").first().textContent());
  const newest = await chartTime();
  for (const key of ["Tab", "Tab", "Home"]) await page.keyboard.press(key);
  assert.notEqual(await chartTime(), newest);

  await tabTo(page, "Simulate");
  for (const key of ["Shift+Tab", "Shift+Tab", "1"]) await page.keyboard.press(key);
  await awaitUpdates(page);
  await page.keyboard.type("0");
  const asked = page.waitForResponse((response) => response.request().postData() === '{"load_factor":10}');
  await page.keyboard.press("Enter");
  const { simulated } = await (await asked).json();
  await page.getByRole("table", { name: "What if" }).getByText(simulated[0].mean_replicas.toFixed(1)).first().waitFor();
  await page.getByLabel("Latency", { exact: true }).and(page.locator("input")).fill("0.4s");
  await page.getByLabel("Load (×)").fill("1,5");
  await page.keyboard.press("Enter");
  await page.getByText("With an objective of 400ms, 1.5 times the load:").waitFor();
  await page.getByRole("table", { name: "What if" }).getByText("SimuScale as it is today").waitFor();
});

pageTest("only a saving that every run shows is green", async (page) => {
  const run = { policy: "auto", violation_pct: 1, budget_spent: 0.2, mean_replicas: 8 };
  const answer = { requests: 100, budget_pct: 5, observed: { ...run, seconds: 900 }, simulated: [run, run, run], verdict: ["The headline."] };
  for (const [low_pct, figure] of /** @type {const} */ ([[17, ".figure.good"], [-2, ".figure.muted"]])) {
    const saving = { pct: 20, low_pct, replica_hours: 0.5, replica_hours_per_30_days: 1440 };
    await page.route("**/what-if", (route) => route.fulfill({ json: { ...answer, saving } }));
    await page.goto("about:blank");
    await page.goto(`${demo.url}#/${SERVICE}`);
    await region(page, "What has it saved?").getByText("0.50 replica-hours saved, or 1,440 in 30 days").waitFor();
    assert.equal(await region(page, "What has it saved?").locator(figure).count(), 1);
  }
});

pageTest("a long fleet has pages, and Back and a reload keep the place", async (page) => {
  const view = await serviceNow();
  const json = Array.from({ length: 260 }, (_, at) => ({ ...view, service: `s${at}`, health: { state: at === 259 ? "down" : "met", problems: [] } }));
  await page.route("**/api/v1/services", (route) => route.fulfill({ json }));
  await page.goto(demo.url);
  assert.equal(await region(page, "Services").getByRole("link").first().textContent(), "s259");
  await page.getByLabel("Filter by name").fill("/s");
  for (const place of ["101 to 200", "201 to 260"]) {
    await page.getByRole("button", { name: "Next" }).click();
    await page.getByText(`${place} of 260`).waitFor();
  }
  const link = page.getByRole("link", { name: "s250" });
  await link.scrollIntoViewIfNeeded();
  const left_px = await page.evaluate(() => scrollY);
  await link.click();
  await page.getByText("No service s250").waitFor();
  await page.goBack();
  await link.waitFor();
  assert.ok(left_px > 1000);
  assert.deepEqual([await page.getByLabel("Filter by name").inputValue(), await page.evaluate(() => scrollY)], ["/s", left_px]);

  await page.goto(`${demo.url}#/${SERVICE}`);
  await page.getByLabel("Period").selectOption("7 days");
  await page.reload();
  assert.equal(await page.getByLabel("Period").inputValue(), "604800");
});

pageTest("the log has pages, and a click on a chart finds its moment", async (page) => {
  const resume = { method: "POST", headers: { "Content-Type": "application/json" }, body: '{"action":"resume"}' };
  await Promise.all(Array.from({ length: 60 }, () => fetch(`${demo.url}api/v1/${SERVICE}/orders`, resume)));
  await page.goto(`${demo.url}#/${SERVICE}`);
  const log = region(page, "Decision log");
  await log.getByRole("button", { name: "Older" }).click();
  await log.getByText(/^51 to \d+ of \d+$/).waitFor();
  await log.getByRole("button", { name: "Newer" }).click();
  await log.getByText(/^1 to 50 of/).waitFor();
  await region(page, "Load").getByText(/^[\d.]+\/s$/).waitFor();
  const plot = region(page, "Load").locator(".u-over");
  await plot.click({ position: { x: 0.6 * Number((await plot.boundingBox())?.width), y: 40 } });
  await log.getByText(/^The last entry up to .* is marked/).waitFor();
  assert.doesNotMatch(String(await log.getByText(/^\d+ to \d+ of/).textContent()), /^1 to/);
  assert.equal(await log.locator("[aria-current]").count(), 1);
});

test("an objective on requests shows its account, and is judged by requests", async (context) => {
  const other = await simuscale((address) => ["demo", "--duration=10m", "--target=90%", "--window=7d", `--dashboard=${address}`]);
  const { page, faults } = await watchedPage(browser, other.url);
  context.after(() => page.close().then(other.stop));
  await page.goto(other.url);
  await region(page, "Services").getByText(JUDGED).waitFor();
  await page.getByRole("link", { name: "demo" }).click();
  for (const text of [/% of [\d,]+ requests were good; the target is 90%/, /\d+ s of 7 days seen. Burn rate: [\d.]+× over an hour/]) {
    await region(page, "Is the objective met?").getByText(text).waitFor();
  }
  await region(page, "Savings").getByText("Slow requests").waitFor();
  await page.getByLabel("Target (%)").fill("99.5");
  await page.getByRole("button", { name: "Simulate" }).click();
  await page.getByText("with a budget of 0.5%").waitFor();
  await page.getByRole("table", { name: "Ladder" }).getByText(/up to [\d.]+ requests\/s In use/).waitFor();
  assert.deepEqual(faults, []);
});

pageTest("markup in names stays text", async (page) => {
  const fields = ["cluster", "service", "name", "explanation", "text", "from", "to", "error"];
  await page.route("**/api/v1/**", async (route) => {
    const response = await route.fetch({ url: route.request().url().replace(/services\/[^/]+\/[^/]+/, SERVICE) });
    const json = JSON.parse(await response.text(), (field, value) => {
      if (field === "problems" || field === "verdict") return [MARKUP];
      if (field === "labels") return { [MARKUP]: MARKUP };
      return fields.includes(field) && typeof value === "string" ? MARKUP : value;
    });
    await route.fulfill({ response, json });
  });
  await page.goto(demo.url);
  await region(page, "Nodes").getByText(`${MARKUP}=${MARKUP}`).waitFor();
  assert.equal(await page.locator("#injected").count(), 0);
  await page.getByRole("link", { name: MARKUP }).click();
  await page.getByRole("heading", { name: MARKUP }).waitFor();
  await region(page, "Decision log").getByText(MARKUP).first().waitFor();
  assert.equal(await page.locator("#injected").count(), 0);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

pageTest("it fits a phone, and follows the dark theme", async (page) => {
  await page.setViewportSize({ width: 360, height: 740 });
  for (const [hash, text] of [["", "wanted"], [SERVICE, "picked in hindsight"]]) {
    await page.goto(`${demo.url}#/${hash}`);
    await page.getByText(text).waitFor();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
  }
  const redOfPage = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)));
  assert.ok((await redOfPage()) > 200);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.ok((await redOfPage()) < 50);
});

pageTest("an unknown service is named as such", async (page) => {
  await page.goto(`${demo.url}#/services/demo/nothing`);
  await page.getByText("No service nothing in cluster demo").waitFor();
  for (const malformed of ["services/demo/a%20b", "services/demo/%E0", "services/demo"]) {
    await page.goto("about:blank");
    await page.goto(`${demo.url}#/${malformed}`);
    await page.getByText("This link leads to no page").waitFor();
  }
});

test("another origin's page can neither give orders, read nor frame", async (context) => {
  const { server, address } = await listen((_, response) => response.setHeader("Content-Type", "text/html").end("<body>"));
  const page = await browser.newPage();
  context.after(() => page.close().then(() => server.close()));
  await page.goto(`http://${address}/`);
  const api = `${demo.url}api/v1/${SERVICE}`;

  const outcomes = await page.evaluate(async (url) => {
    const pause = { method: "POST", body: '{"action":"pause"}' };
    await fetch(`${url}/orders`, { ...pause, mode: "no-cors" }).catch(() => {});
    const tries = [fetch(url), fetch(`${url}/orders`, { ...pause, headers: { "Content-Type": "application/json" } })];
    return (await Promise.allSettled(tries)).map((outcome) => outcome.status);
  }, api);
  assert.deepEqual(outcomes, ["rejected", "rejected"]);

  await page.setContent(`<iframe src="${demo.url}"></iframe>
    <form method="post" enctype="text/plain" action="${api}/orders"><button name='{"action":"pause"}'>Send</button></form>`);
  assert.equal(await page.frames()[1].locator(".brand").count(), 0);
  const [response] = await Promise.all([page.waitForResponse(`${api}/orders`), page.getByRole("button").click()]);
  assert.equal(response.status(), 403);
  assert.equal((await serviceNow()).orders.paused, false);
});

test("it asks for the token, and keeps it for the tab alone", async (context) => {
  const folder = mkdtempSync(join(tmpdir(), "simuscale-"));
  const config = join(folder, "config.toml");
  const guarded = await simuscale((address) => {
    writeFileSync(config, `[coordinator]\nlisten = "${address}"\ntoken = "a-token-for-this-test"\n`);
    return ["up", config];
  });
  const { page, faults } = await watchedPage(browser, guarded.url);
  context.after(() => Promise.all([page.close(), guarded.stop()]).then(() => rmSync(folder, { recursive: true })));
  await page.goto(guarded.url);
  for (const [token, outcome] of [["wrong", "That token was refused."], ["a-token-for-this-test", "No service is configured"]]) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await page.getByText(outcome).waitFor();
  }
  await page.reload();
  await page.getByText("Live", { exact: true }).waitFor();
  assert.deepEqual(await page.evaluate(() => [localStorage.length, document.cookie, sessionStorage.length]), [0, "", 1]);
  assert.deepEqual(faults, []);
});

pageTest("a silent autoscaler's figures are stale", async (page) => {
  const json = [{ ...(await serviceNow()), stale: true, age_s: 600 }];
  await page.route("**/api/v1/services", (route) => route.fulfill({ json }));
  await page.goto(demo.url);
  await region(page, "Services").getByText("10 min, stale").waitFor();
  assert.equal(await region(page, "Services").getByText("Met", { exact: true }).count(), 0);
});

// Last, since it ends the demo.
pageTest("figures go stale while the coordinator hangs or is gone, and recover", async (page) => {
  await page.goto(`${demo.url}#/${SERVICE}`);
  /** @param {RegExp} text */
  const verdict = (text) => region(page, "Is the objective met?").getByText(text).waitFor();
  await verdict(JUDGED);
  demo.child.kill("SIGSTOP");
  await verdict(/^Stale/);
  await page.getByRole("alert").getByText("The coordinator does not answer.").waitFor();
  demo.child.kill("SIGCONT");
  await verdict(JUDGED);
  await page.getByText("Live", { exact: true }).waitFor();
  await demo.stop();
  await verdict(/^Stale/);
  await page.getByText("Not updating", { exact: true }).waitFor();
});
