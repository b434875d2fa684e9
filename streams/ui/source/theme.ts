// The system's theme, until the other one is chosen.

import { computed, effect, signal } from "@preact/signals";

const KEY = "headrace.theme";

const darkness = matchMedia("(prefers-color-scheme: dark)");
const system = signal(darkness.matches ? "dark" : "light");
const chosen = signal(localStorage.getItem(KEY));

export const theme = computed(() => chosen.value ?? system.value);
export const otherTheme = computed(() => (theme.value === "dark" ? "light" : "dark"));

export function switchTheme() {
  chosen.value = otherTheme.value === system.value ? null : otherTheme.value;
  if (chosen.value) localStorage.setItem(KEY, chosen.value);
  else localStorage.removeItem(KEY);
}

darkness.addEventListener("change", () => {
  system.value = darkness.matches ? "dark" : "light";
});
effect(() => {
  document.documentElement.style.colorScheme = theme.value;
});
