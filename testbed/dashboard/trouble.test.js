// Real faults of separate roles on NATS, as the dashboard shows them. Each test goes on from the one before.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { SIMUSCALE, freeAddress, launchBrowser, region, simuscale, start, watchedPage } from "./harness.js";

const folder = mkdtempSync(join(tmpdir(), "simuscale-"));
const config = join(folder, "config.toml");
const [bus, dashboard, ...gateways] = await Promise.all([1, 2, 3, 4, 5, 6].map(freeAddress));
const DEMO = `"${SIMUSCALE}", "demo-service", "--exit-with-parent"`;
const SERVICES = {
  calm: `slo = "300ms"\nprocess.command = [${DEMO}]`,
  capped: `slo = "1s"\nreplicas.max = 1\nconcurrency = 1\nprocess.command = [${DEMO}, "--service-time=100ms"]`,
  fragile: `slo = "10s"\nprocess.command = ["sh", "-c", 'test ! -e broken && echo $$ >pid && exec "$@"', "sh", ${DEMO}]`,
  unscaled: `process.command = [${DEMO}]`,
};

/** @param {string} [without] */
function configure(without) {
  const tables = Object.entries(SERVICES).map(([name, keys], at) => (name === without ? "" : `[[service]]\nname = "${name}"\nlisten = "${gateways[at]}"\n${keys}`));
  writeFileSync(config, [`cluster = "edge"\nbus.url = "nats://${bus}"\ncoordinator.listen = "${dashboard}"`, ...tables].join("\n"));
}

configure();
const nats = start(execFileSync("testbed/get-nats.sh", { encoding: "utf8" }).trim(), ["--addr", "127.0.0.1", "--port", bus.split(":")[1]], "ignore");
const agent = start(`${SIMUSCALE}-agent`, ["--config", config], "ignore");
const autoscaler = start(SIMUSCALE, ["autoscaler", "--config", config], "ignore");
const startCoordinator = () => simuscale(() => ["coordinator", "--config", config], dashboard);
let coordinator = await startCoordinator();
const browser = await launchBrowser();
const { page, faults } = await watchedPage(browser, coordinator.url);
await page.goto(coordinator.url);

const endOfLoad = new AbortController();
after(async () => {
  endOfLoad.abort();
  await Promise.all([browser.close(), agent.stop(), autoscaler.stop(), coordinator.stop()]);
  await nats.stop();
  rmSync(folder, { recursive: true });
  assert.deepEqual(faults, []);
});

const rows = region(page, "Services").locator("tbody tr");
/** @param {string} name */
const row = (name) => rows.filter({ has: page.getByRole("link", { name, exact: true }) });
const status = () => execFileSync(SIMUSCALE, ["status", "--coordinator", coordinator.url], { encoding: "utf8" });

test("a service without an objective shows", async () => {
  await row("unscaled").getByText(/no objective, so it is not scaled; give it one/).waitFor();
  for (const name of ["calm", "capped", "fragile"]) await row(name).getByText("No traffic").waitFor();
  assert.match(status(), /edge\/unscaled: It has no objective/);
});

test("a service that cannot start is red and first, with a remedy, also on a phone", async () => {
  await fetch(`http://${gateways[2]}/`);
  await row("fragile").getByText("Met", { exact: true }).waitFor();
  writeFileSync(join(folder, "broken"), "");
  process.kill(Number(readFileSync(join(folder, "pid"), "utf8")), "SIGKILL");
  await rows.first().and(page.locator(".is-bad")).filter({ hasText: /^fragileedgeDown/ }).waitFor();
  assert.match(status(), /edge\/fragile .* DOWN/);
  await page.setViewportSize({ width: 360, height: 640 });
  const remedy = await row("fragile").getByText(/check the service's command/).boundingBox();
  assert.ok(remedy && remedy.x + remedy.width <= 360 && remedy.y + remedy.height <= 640, JSON.stringify(remedy));
  await page.setViewportSize({ width: 1320, height: 900 });
});

test("an overloaded service fails now, and says how many replicas it needs", async () => {
  const load = setInterval(() => fetch(`http://${gateways[1]}/`, { signal: AbortSignal.any([endOfLoad.signal]) }).catch(() => {}), 50);
  endOfLoad.signal.addEventListener("abort", () => clearInterval(load));
  await row("capped").getByText("Failing now").waitFor();
  await row("capped").getByText(/needs about [2-6] replicas, and the maximum is 1; raise/).waitFor();
  await page.getByLabel("Filter by state").selectOption("Failing now");
  assert.deepEqual(await rows.getByRole("link").allTextContents(), ["capped"]);
  await page.getByLabel("Filter by state").selectOption("Every state");
});

test("the load behind a frozen agent is unknown", async () => {
  agent.child.kill("SIGSTOP");
  await region(page, "Load").getByText("Unknown").waitFor();
  await row("capped").getByText(/No fresh telemetry; check/).waitFor();
  endOfLoad.abort();
  agent.child.kill("SIGCONT");
});

test("a removed service goes", async () => {
  configure("calm");
  for (const role of [agent, autoscaler]) role.child.kill("SIGHUP");
  await row("calm").waitFor({ state: "detached" });
});

test("a stopped autoscaler is named, also by a restarted coordinator", async () => {
  const banner = page.getByRole("alert").getByText("The autoscaler of cluster edge is silent");
  await autoscaler.stop();
  await banner.waitFor();
  await region(page, "Nodes").getByText("Unknown").waitFor();
  assert.equal(await page.getByText("Live", { exact: true }).count(), 0);
  await coordinator.stop();
  coordinator = await startCoordinator();
  await page.reload();
  await banner.waitFor();
  assert.deepEqual(await rows.getByRole("link").allTextContents(), ["capped", "fragile"]);
  await row("capped").getByRole("link").click();
  await page.getByRole("heading", { name: "capped" }).waitFor();
  await page.getByText("No decision comes from the autoscaler of cluster edge").waitFor();
});
