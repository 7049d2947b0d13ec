import { PanelLeft } from "lucide-react";
import { Button } from "../ui/button";
import { useSidebar } from "./layout";

/** Brings the sidebar back. */
export function SidebarButton() {
  const { isShown, coversPage, toggle } = useSidebar();
  if (isShown && !coversPage) return null;
  return <Button kind="ghost" icon={PanelLeft} label="Show the sidebar" onClick={toggle} />;
}
