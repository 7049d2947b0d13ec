// The frame around every page.
import { useEffect } from "react";
import { useLocation } from "wouter";
import { useAttention } from "../sessions/notifications";
import { OnDemand } from "../ui/layout";
import { useGlobalCommands } from "./global-commands";
import { useKeyBindings } from "./key-bindings";
import { drawer, useSidebar } from "./layout";
import { overlay } from "./overlay";
import { Palette } from "./palette";
import { Routes } from "./routes";
import "./shell.css";
import { Shortcuts } from "./shortcuts";
import { Sidebar } from "./sidebar";
import { TopBar } from "./top-bar";

/** A component of its own, so that a change in the list of sessions does not render the page. */
function Background() {
  useKeyBindings();
  useGlobalCommands();
  useAttention();
  const open = overlay.useValue();
  return open === "palette" ? <Palette /> : open && <Shortcuts />;
}

export function Shell() {
  const { isShown, coversPage } = useSidebar();
  const [path] = useLocation();
  useEffect(() => drawer.set(false), [path]);
  return (
    <div className="shell">
      <a className="skip button" href="#main">
        Skip to content
      </a>
      {isShown && <Sidebar />}
      <main id="main" tabIndex={-1} inert={coversPage}>
        {(!isShown || coversPage) && !path.startsWith("/sessions/") && <TopBar />}
        <div className="shell-page">
          <OnDemand key={path.split("/")[1]}>
            <Routes />
          </OnDemand>
        </div>
      </main>
      <Background />
    </div>
  );
}
