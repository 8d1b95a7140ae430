import { svg } from "../lib/dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18Z";
const PATHS = {
  alert: "M12 4 2.5 20h19L12 4ZM12 10v4.5M12 17.3v.2",
  check: `${RING}M8 12.3l2.8 2.7L16 9.5`,
  help: `${RING}M9.5 9.5a2.5 2.5 0 1 1 3.7 2.2c-.8.5-1.2 1-1.2 1.8M12 16.8v.2`,
  inbox: "M3 13l3-8h12l3 8v6H3v-6ZM3 13h5l1.5 3h5l1.5-3h5",
  lock: "M5 11h14v9H5v-9ZM8 11V8a4 4 0 0 1 8 0v3",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13L18.5 12 8 5.5Z",
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13ZM15.5 15.5 20 20",
  theme: `${RING}M12 3v18M12 8.5l4.5-4M12 14l7.5-6.7M12 19.5l9-8`,
};

export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
