// The team's pages. A member sees only what applies to them.
import { Link, useLocation } from "wouter";
import { Page } from "../ui/layout";
import { useCommands } from "../ui/commands";
import { useCurrentUser } from "../user";
import { Audit } from "./audit";
import { Ceilings, CeilingsInForce } from "./ceilings";
import { GitHubApps } from "./github-apps";
import { SealingKey, Storage } from "./storage";
import "./team.css";
import { Users } from "./users";

const Server = () => (
  <>
    <GitHubApps />
    <Storage />
    <SealingKey />
  </>
);

const TABS = [
  { title: "Users", href: "/team", Content: Users },
  { title: "Ceilings", href: "/team/ceilings", Content: Ceilings },
  { title: "Server", href: "/team/server", Content: Server },
  { title: "Audit log", href: "/team/audit", Content: Audit },
];

function ForOwners() {
  const [path, navigate] = useLocation();
  const current = TABS.findLast(({ href }) => path.startsWith(href)) ?? TABS[0]!;
  useCommands(TABS.map(({ title, href }) => ({ group: "Team", title, run: () => navigate(href) })));
  return (
    <Page title="Team">
      <nav className="tabs" aria-label="Team">
        {TABS.map(({ title, href }) => (
          <Link key={href} href={href} aria-current={href === current.href ? "page" : undefined}>
            {title}
          </Link>
        ))}
      </nav>
      <current.Content />
    </Page>
  );
}

export default function Team() {
  if (useCurrentUser().role === "owner") return <ForOwners />;
  return (
    <Page title="Team" description="Only an owner can change these.">
      <CeilingsInForce />
      <Storage />
    </Page>
  );
}
