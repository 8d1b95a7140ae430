// Light or dark: the system's choice, unless one was made here.

const STORED = "ackgate.theme";
const systemDark = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "";
}

/** Coming back to the system's theme means following the system again. */
export function toggleTheme() {
  const system = systemDark.matches ? "dark" : "light";
  const next = (localStorage.getItem(STORED) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, next);
  applyTheme();
}
