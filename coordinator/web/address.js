// What a page keeps in its address, so that a reload, a link and the Back button restore it.

function parts() {
  const [path, query] = location.hash.split("?", 2);
  return { path, settings: new URLSearchParams(query) };
}

/** The address within the dashboard, such as `services/edge/api`. */
export function route() {
  return parts().path.replace(/^#\/?/, "");
}

/** @param {string} name */
export function setting(name) {
  return parts().settings.get(name) ?? "";
}

/** @param {string} name @param {string} value An empty one is left out. */
export function keepSetting(name, value) {
  const { path, settings } = parts();
  if (value) settings.set(name, value);
  else settings.delete(name);
  history.replaceState(history.state, "", `${path || "#/"}${settings.size > 0 ? `?${settings}` : ""}`);
}
