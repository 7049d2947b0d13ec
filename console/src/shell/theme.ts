// The choice of theme. It is the browser's and not the user's, so the sign-in page has it too.
import { Monitor, Moon, Sun } from "lucide-react";
import { createStore } from "../ui/store";

export const THEMES = [
  { name: "system", title: "System", icon: Monitor },
  { name: "light", title: "Light", icon: Sun },
  { name: "dark", title: "Dark", icon: Moon },
];

export const theme = createStore("system");

function apply() {
  theme.set(localStorage.getItem("theme") ?? "system");
  document.documentElement.dataset.theme = theme.get();
}

export function chooseTheme(name: string) {
  localStorage.setItem("theme", name);
  apply();
}

apply();
addEventListener("storage", ({ key }) => key === "theme" && apply());
