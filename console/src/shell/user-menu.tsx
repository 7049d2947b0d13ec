// The menu at the foot of the sidebar.
import { Menu } from "@base-ui/react/menu";
import { Bell, BellOff, Check, ChevronsUpDown, Keyboard, LogOut } from "lucide-react";
import { useNotifications } from "../sessions/notifications";
import { signOut } from "../sign-in/sign-out";
import { Button } from "../ui/button";
import { runItem } from "../ui/menu";
import { useCurrentUser } from "../user";
import { overlay } from "./overlay";
import { chooseTheme, theme, THEMES } from "./theme";

export const SIGN_OUT = {
  title: "Sign out",
  run: signOut,
};

export function UserMenu() {
  const { email } = useCurrentUser();
  const notifications = useNotifications();
  const chosen = theme.useValue();
  return (
    <div className="sidebar-user">
      <Menu.Root>
        <Menu.Trigger className="sidebar-item" aria-label={`Account: ${email}`}>
          <span className="avatar" data-initial={[...email][0]} aria-hidden />
          <span className="truncate">{email}</span>
          <ChevronsUpDown aria-hidden />
        </Menu.Trigger>
        <Menu.Portal>
          <Menu.Positioner className="positioner" side="top" align="start" sideOffset={4}>
            <Menu.Popup className="popup user-menu">
              <Menu.RadioGroup value={chosen} onValueChange={chooseTheme} aria-label="Theme">
                {THEMES.map(({ name, title, icon: Icon }) => (
                  <Menu.RadioItem key={name} value={name} className="menu-item">
                    <Icon aria-hidden /> {title}
                    <Menu.RadioItemIndicator render={<Check className="menu-check" />} />
                  </Menu.RadioItem>
                ))}
              </Menu.RadioGroup>
              <Menu.Separator className="menu-separator" />
              <Menu.Item className="menu-item" onClick={() => overlay.set("shortcuts")}>
                <Keyboard aria-hidden /> Keyboard shortcuts
              </Menu.Item>
              <Menu.Item className="menu-item" onClick={() => runItem(SIGN_OUT)}>
                <LogOut aria-hidden /> Sign out
              </Menu.Item>
            </Menu.Popup>
          </Menu.Positioner>
        </Menu.Portal>
      </Menu.Root>
      <Button
        kind="ghost"
        icon={notifications.isOn ? Bell : BellOff}
        label={notifications.title}
        onClick={() => runItem(notifications)}
      />
    </div>
  );
}
