// The dashboard in headless Chromium, against the real demo. Run from the repository's root.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { thresholds } from "../../coordinator/web/format.js";
import { listen, simuscale, watchedPage } from "./harness.js";
/** @import { Page } from "playwright-core" */

const SERVICE = "services/demo/demo";
const MARKUP = `<img src=x id=injected>"'&amp;</td>`;

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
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

/** @param {Page} page @param {string} name */
const region = (page, name) => page.getByRole("region", { name, exact: true });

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
  await region(page, "Services").getByText(/^(Met|Missed)$/).waitFor();
  await region(page, "Nodes").getByText(/cores/).waitFor();
  await page.getByRole("link", { name: "demo" }).click();
  await region(page, "Is the objective met?").getByText(/p95 is [\d.]+ m?s against 600 ms/).waitFor();
  await region(page, "What has it saved?").getByText(/a fixed count of \d+.*a stock HPA/).waitFor();
  await region(page, "Why this count?").getByText(/ago, scaled \d+ → \d+/).waitFor();
  await region(page, "Decision log").getByText(/^Scaled \d+ → \d+/).first().waitFor();
  await region(page, "The twin against reality").getByText(/^[\d.]+ m?s$/).first().waitFor();
  assert.equal((await order(page, "Pause scaling")).orders.paused, true);
  assert.equal((await order(page, "Resume scaling")).orders.paused, false);
});

pageTest("orders reach the autoscaler and the log", async (page) => {
  await page.goto(`${demo.url}#/${SERVICE}`);
  await region(page, "Why the thresholds last changed").getByText("Chosen").waitFor();
  await page.getByRole("spinbutton", { name: "Replicas", exact: true }).fill("7");
  await page.getByLabel("Expires in").selectOption("5 minutes");
  const { pin } = (await order(page, "Pin count")).orders;
  assert.equal(pin?.replicas, 7);
  assert.ok(Math.abs(pin.until_unix_s - Date.now() / 1e3 - 300) < 60);
  await region(page, "Decision log").getByText(/pinned at 7 replicas/i).waitFor();
  assert.equal((await order(page, "Unpin count")).orders.pin, null);
  assert.equal((await order(page, "Switch to shadow")).writes, false);
  await region(page, "Savings").getByText("What ran").waitFor();
  assert.equal((await order(page, "Use configured mode")).spec.mode, "active");
  const rolledBack = await order(page, "Roll back");
  assert.ok(rolledBack.thresholds?.pinned && rolledBack.last_change);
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
  await page.getByText("replicas on average").waitFor();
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
});

pageTest("a cheaper peer and a broken budget are named", async (page) => {
  /** @param {string} policy @param {number} violation_pct @param {number} mean_replicas */
  const run = (policy, violation_pct, mean_replicas) => ({ policy, violation_pct, mean_replicas });
  const observed = { seconds: 60, violation_pct: 9, mean_replicas: 10 };
  const simulated = [run("auto", 1, 5), run("fixed:8", 2, 8), run("hpa:70%", 30, 20)];
  await page.route("**/what-if", (route) => route.fulfill({ json: { requests: 100, budget_pct: 5, observed, simulated } }));
  await page.goto(`${demo.url}#/${SERVICE}`);
  for (const text of ["25% more than a fixed count of 8", "50% fewer than a stock HPA, which is over budget", "SimuScale is over budget"]) {
    await region(page, "What has it saved?").getByText(text).waitFor();
  }
});

test("an objective on requests shows its account, and is judged by requests", async (context) => {
  const other = await simuscale((address) => ["demo", "--duration=10m", "--target=90%", "--window=7d", `--dashboard=${address}`]);
  const { page, faults } = await watchedPage(browser, other.url);
  context.after(() => page.close().then(other.stop));
  await page.goto(other.url);
  await region(page, "Services").getByText(/^(Met so far|Missed)$/).waitFor();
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
      if (field === "notes") return [MARKUP];
      if (field === "conditions") return [{ name: MARKUP, explanation: MARKUP }];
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
  for (const [hash, text] of [["", "wanted"], [SERVICE, "replicas on average"]]) {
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
  for (const [token, outcome] of [["wrong", "That token was refused."], ["a-token-for-this-test", "No autoscaler has been heard yet"]]) {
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
  assert.equal(await page.getByText("Met", { exact: true }).count(), 0);
});

// Last, since it ends the demo.
pageTest("figures go stale while the coordinator hangs or is gone, and recover", async (page) => {
  await page.goto(`${demo.url}#/${SERVICE}`);
  /** @param {RegExp} text */
  const verdict = (text) => region(page, "Is the objective met?").getByText(text).waitFor();
  await verdict(/^(Met|Missed)/);
  demo.child.kill("SIGSTOP");
  await verdict(/^Stale/);
  await page.getByRole("alert").getByText("The coordinator does not answer.").waitFor();
  demo.child.kill("SIGCONT");
  await verdict(/^(Met|Missed)/);
  await page.getByText("Live", { exact: true }).waitFor();
  await demo.stop();
  await verdict(/^Stale/);
  await page.getByText("Not updating", { exact: true }).waitFor();
});
