// Real SimuScale processes and a watched browser page for the dashboard's tests.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const PATIENCE_MS = 40_000;

/** @param {import("node:http").RequestListener} [answer] */
export async function listen(answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { server, address: `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}` };
}

/**
 * Runs `simuscale`, and waits until its dashboard answers.
 * @param {(address: string) => string[]} argumentsFor Given a free address.
 */
export async function simuscale(argumentsFor) {
  const { server, address } = await listen();
  await once(server.close(), "close");
  const child = spawn("target/debug/simuscale", argumentsFor(address), { stdio: ["ignore", "ignore", "inherit"] });
  const ended = once(child, "exit");
  const url = `http://${address}/`;
  const deadline_ms = Date.now() + PATIENCE_MS;
  while (!(await fetch(`${url}healthz`).catch(() => null))?.ok) {
    if (child.exitCode !== null || Date.now() > deadline_ms) {
      child.kill();
      throw new Error(`nothing answers at ${url}`);
    }
    await sleep(200);
  }
  return {
    url,
    child,
    async stop() {
      child.kill("SIGCONT");
      child.kill("SIGTERM");
      await ended;
    },
  };
}

/**
 * A page that collects script errors, breaches of the content policy and requests that leave `url`.
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 */
export async function watchedPage(browser, url) {
  const page = await browser.newPage({ viewport: { width: 1320, height: 900 }, colorScheme: "light" });
  /** @type {string[]} */
  const faults = [];
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`outside request: ${request.url()}`));
  return { page, faults };
}
