// What is left to do before a first real task. It stays until that is done, or it is dismissed.
import { Circle, CircleCheck, X } from "lucide-react";
import { Link } from "wouter";
import { useGet } from "../../api/queries";
import type { Environment } from "../../api/types";
import { useStored } from "../../storage";
import { Button } from "../../ui/button";
import { useCurrentUser } from "../../user";

export function Checklist({ environment }: { environment: Environment }) {
  const [isDismissed, setDismissed] = useStored("checklist dismissed", false);
  const connections = useGet("/v1/connections", { enabled: !isDismissed }).data;
  const apps = useGet("/v1/github/apps", { enabled: !isDismissed });
  const isOwner = useCurrentUser().role === "owner";
  if (isDismissed || !connections || apps.isPending) return null;
  const steps = [
    {
      title: "Add a model key",
      why: "The key never enters a sandbox.",
      href: "/settings#model",
      isDone: !!connections.model,
    },
    {
      title: "Connect a git host",
      why: "Needed to push, and for private repositories.",
      href: "/settings#git",
      isDone: connections.git_hosts.length > 0 || !!apps.data?.some((app) => app.linked),
    },
    (isOwner || !environment.shared) && {
      title: `Set up the environment ${environment.name}`,
      why: "berth installs what a repository declares. For anything else, write a setup script.",
      href: `/environments/${environment.id}#setup`,
      isDone: !!environment.setup_script,
    },
  ].filter((step) => !!step);
  if (steps.every((step) => step.isDone)) return null;
  return (
    <section className="checklist" aria-label="Get started">
      <header>
        <h2>Get started</h2>
        <Button
          kind="ghost"
          small
          icon={X}
          label="Dismiss the checklist"
          onClick={() => setDismissed(true)}
        />
      </header>
      <ol>
        {steps.map(({ title, why, href, isDone }) => (
          <li key={href} className={isDone ? "done" : undefined}>
            {isDone ? (
              <CircleCheck role="img" aria-label="Done" />
            ) : (
              <Circle role="img" aria-label="To do" />
            )}
            <Link href={href}>{title}</Link>
            <small>{why}</small>
          </li>
        ))}
      </ol>
    </section>
  );
}
