// The frame around every page.
import { useLocation } from "wouter";
import { OnDemand } from "../ui/layout";
import { useKeyBindings } from "./key-bindings";
import { useSidebar } from "./layout";
import { Routes } from "./routes";
import "./shell.css";
import { Sidebar } from "./sidebar";
import { SidebarButton } from "./sidebar-button";

export function Shell() {
  const { isShown, coversPage } = useSidebar();
  const [path] = useLocation();
  useKeyBindings();
  return (
    <div className="shell">
      <a className="skip button" href="#main">
        Skip to content
      </a>
      {isShown && <Sidebar />}
      <main id="main" tabIndex={-1} inert={coversPage}>
        <div className="shell-bar">
          <SidebarButton />
        </div>
        <div className="shell-page">
          <OnDemand key={path.split("/")[1]}>
            <Routes />
          </OnDemand>
        </div>
      </main>
    </div>
  );
}
