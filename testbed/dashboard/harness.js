// Real SimuScale processes and a watched browser page for the dashboard's tests.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

export const SIMUSCALE = resolve("target/debug/simuscale");
const PATIENCE_MS = 40_000;

/** @param {import("node:http").RequestListener} [answer] */
export async function listen(answer) {
  const server = createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  return { server, address: `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}` };
}

export async function freeAddress() {
  const { server, address } = await listen();
  await once(server.close(), "close");
  return address;
}

/** @param {string} program @param {string[]} args @param {"inherit" | "ignore"} [log] */
export function start(program, args, log = "inherit") {
  const child = spawn(program, args, { stdio: ["ignore", "ignore", log] });
  const ended = once(child, "exit");
  return {
    child,
    async stop() {
      child.kill("SIGCONT");
      child.kill("SIGTERM");
      await ended;
    },
  };
}

/**
 * Runs `simuscale`, and waits until its dashboard answers.
 * @param {(address: string) => string[]} argumentsFor Given the dashboard's address.
 * @param {string} [address] A free one if left out.
 */
export async function simuscale(argumentsFor, address) {
  address ??= await freeAddress();
  const { child, stop } = start(SIMUSCALE, argumentsFor(address));
  const url = `http://${address}/`;
  const deadline_ms = Date.now() + PATIENCE_MS;
  while (!(await fetch(`${url}healthz`).catch(() => null))?.ok) {
    if (child.exitCode !== null || Date.now() > deadline_ms) {
      child.kill();
      throw new Error(`nothing answers at ${url}`);
    }
    await sleep(200);
  }
  return { url, child, stop };
}

export function launchBrowser() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
}

/** @param {import("playwright-core").Page} page @param {string} name */
export function region(page, name) {
  return page.getByRole("region", { name, exact: true });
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
