import { useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { postOnce, useDraft, useLoad, useMe } from "../api";
import { age, cost, repository } from "../format";
import type { Connections, Environment, Session } from "../types";
import { Badge, Card, Empty, Field, Form, Loaded, Page, Tick } from "../ui";

function Checklist({ environments }: { environments: Environment[] }) {
  const connections = useLoad<Connections>("/connections").data;
  const apps = useLoad<{ linked: string | null }[]>("/github/apps").data;
  const steps = [
    ["Add a model key", "It stays outside every sandbox.", "/settings", connections?.model],
    [
      "Connect a git host",
      "For private repositories, and to push.",
      "/settings",
      connections?.git_hosts.length || apps?.some((app) => app.linked),
    ],
    [
      "Set up an environment",
      "Its setup script runs once, and is kept.",
      "/environments",
      environments.length > 1 || environments[0]?.setup_script,
    ],
  ] as const;
  return (
    <Card title="Get started">
      <ol class="checklist">
        {steps.map(([title, why, href, isDone]) => (
          <li key={title}>
            <Badge is={isDone ? "done" : "to do"} /> <Link href={href}>{title}</Link> <small>{why}</small>
          </li>
        ))}
      </ol>
    </Card>
  );
}

function NewTask({ environments, recent }: { environments: Environment[]; recent: string[] }) {
  const [prompt, setPrompt] = useDraft("task", "");
  const [, navigate] = useLocation();
  const start = async (field: (name: string) => string) => {
    const name = field("repository").trim();
    const session = await postOnce<Session>("/sessions", {
      prompt,
      repositories: name
        ? [/^[\w.-]+\/[\w.-]+$/.test(name) ? `https://github.com/${name.replace(/\.git$/, "")}.git` : name]
        : [],
      ref: field("ref").trim() || undefined,
      environment: field("environment"),
      model: field("model").trim() || undefined,
      pr: !!field("pr") || !!field("draft"),
      pull_request: { draft: !!field("draft") },
      client_platform: "web_claude_ai",
    });
    setPrompt("");
    navigate(`/sessions/${session.session_id}`);
  };
  const options = environments.map(
    ({ id, name, agent }) => [id, agent === "shell" ? `${name} (shell)` : name] as const,
  );
  return (
    <section class="card" aria-label="New task">
      <Form
        button="Start"
        submit={start}
        beside={
          <>
            <Tick name="pr">Open a pull request</Tick>
            <Tick name="draft">As a draft</Tick>
          </>
        }
      >
        <textarea
          aria-label="Task"
          placeholder="What should be done?"
          rows={3}
          required
          value={prompt}
          onInput={(event) => setPrompt(event.currentTarget.value)}
        />
        <div class="fields">
          <Field label="Repository" name="repository" placeholder="owner/name or a URL" suggestions={recent} />
          <Field label="Branch" name="ref" placeholder="The default" />
          <Field
            label="Environment"
            name="environment"
            options={options}
            initial={environments.find((it) => it.default)?.id}
          />
          <Field label="Model" name="model" placeholder="The default" suggestions={["opus", "sonnet", "haiku"]} />
        </div>
      </Form>
    </section>
  );
}

function Row({ session }: { session: Session }) {
  const isOthers = session.owner_id !== useMe().user_id;
  const facts = [
    isOthers && session.owner,
    session.routine_id && "routine",
    session.repositories.map(repository)[0],
    session.environment,
    session.waiting && `queued: ${session.waiting}`,
    session.background_jobs && "background jobs",
    session.usage.cost_usd && cost(session.usage.cost_usd),
    age(session.created_at),
  ];
  return (
    <li>
      <Link href={`/sessions/${session.session_id}`}>
        <span class="what">
          <strong>{session.title || session.session_id}</strong>
          <span class="muted">{facts.filter(Boolean).join(" · ")}</span>
        </span>
        <Badge is={session.state} />
      </Link>
    </li>
  );
}

export function Sessions() {
  const [filter, setFilter] = useState({ search: "", shared: false, archived: false, limit: 50 });
  const query = new URLSearchParams(Object.entries(filter).map(([key, value]) => [key, String(value)]));
  const sessions = useLoad<Session[]>(`/sessions?needs_input_first=true&${query}`, 3);
  const environments = useLoad<Environment[]>("/environments");
  const recent = [...new Set(sessions.data?.flatMap((session) => session.repositories))];
  const tick = (key: "shared" | "archived", label: string) => (
    <label class="tick">
      <input type="checkbox" checked={filter[key]} onChange={() => setFilter({ ...filter, [key]: !filter[key] })} />{" "}
      {label}
    </label>
  );
  return (
    <Page title="Sessions">
      <Loaded from={environments}>
        {(all) => (
          <>
            {sessions.data?.length === 0 && !filter.search && <Checklist environments={all} />}
            <NewTask environments={all} recent={recent} />
          </>
        )}
      </Loaded>
      <div class="row filters" role="search">
        <input
          type="search"
          aria-label="Search sessions"
          placeholder="Search"
          value={filter.search}
          onInput={(event) => setFilter({ ...filter, search: event.currentTarget.value })}
        />
        {tick("shared", "Shared by others")}
        {tick("archived", "Archived")}
      </div>
      <Loaded from={sessions}>
        {(all) =>
          all.length === 0 ? (
            <Empty>
              {filter.search
                ? "No title has that text. Try fewer words, or include the archived."
                : "No sessions yet. Describe a task above to start one."}
            </Empty>
          ) : (
            <>
              <ul class="rows">
                {all.map((session) => (
                  <Row key={session.session_id} session={session} />
                ))}
              </ul>
              {all.length === filter.limit && (
                <button onClick={() => setFilter({ ...filter, limit: filter.limit * 2 })}>Show more</button>
              )}
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
