// Addresses. All that a view shows is in its address, and no address changes anything.

/** `href(["repairs", id], { result })`. Parameters that are undefined are left out. */
export function href(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, v]) => v !== undefined));
  return `#/${path.map(encodeURIComponent).join("/")}${query.size ? `?${query}` : ""}`;
}

export function subscriptionHref(name, path = [], parameters = {}) {
  return href(["subscriptions", name, ...path], parameters);
}

export const repairHref = (id, parameters) => href(["repairs", id], parameters);

export function go(address) {
  if (location.hash === address) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = address;
}

export function currentRoute() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
