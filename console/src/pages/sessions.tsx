// The home page: the form for a new task, and the list of sessions.
import { useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { postOnce } from "../api/client";
import type { Environment, Session } from "../api/types";
import { age, cost, repositoryName } from "../format";
import { useCurrentUser, useDraft, useGet } from "../hooks";
import { Checkbox, Field, type FieldReader, Form } from "../ui/form";
import { Badge, Card, Empty, Loaded, Page } from "../ui/layout";

function Checklist({ environments }: { environments: Environment[] }) {
  const connections = useGet("/v1/connections").data;
  const apps = useGet("/v1/github/apps").data;
  const steps = [
    ["Add a model key", "The key never enters a sandbox.", "/settings", connections?.model],
    [
      "Connect a git host",
      "Needed to push, and for private repositories.",
      "/settings",
      connections?.git_hosts.length || apps?.some((app) => app.linked),
    ],
    [
      "Set up an environment",
      "Its setup script runs once, and the result is cached.",
      "/environments",
      environments.length > 1 || environments[0]?.setup_script,
    ],
  ] as const;
  return (
    <Card title="Get started">
      <ol class="checklist">
        {steps.map(([title, why, href, isDone]) => (
          <li key={title}>
            <Badge status={isDone ? "done" : "to do"} /> <Link href={href}>{title}</Link>{" "}
            <small>{why}</small>
          </li>
        ))}
      </ol>
    </Card>
  );
}

/** Expands `owner/name` to its URL on github.com. */
function repositoryUrl(name: string): string {
  const isShort = /^[\w.-]+\/[\w.-]+$/.test(name);
  return isShort ? `https://github.com/${name.replace(/\.git$/, "")}.git` : name;
}

function NewTask({ environments, recent }: { environments: Environment[]; recent: string[] }) {
  const [prompt, setPrompt] = useDraft("task", "");
  const [, navigate] = useLocation();
  const start = async (field: FieldReader) => {
    const name = field("repository").trim();
    const session = await postOnce("/v1/sessions", {
      body: {
        prompt,
        repositories: name ? [repositoryUrl(name)] : [],
        ref: field("ref").trim() || undefined,
        environment: field("environment"),
        model: field("model").trim() || undefined,
        pr: !!field("pr") || !!field("draft"),
        pull_request: { draft: !!field("draft") },
        client_platform: "web_claude_ai",
      },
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
            <Checkbox name="pr">Open a pull request</Checkbox>
            <Checkbox name="draft">As a draft</Checkbox>
          </>
        }
      >
        <textarea
          aria-label="Task"
          placeholder="What should the agent do?"
          rows={3}
          required
          value={prompt}
          onInput={(event) => setPrompt(event.currentTarget.value)}
        />
        <div class="fields">
          <Field
            label="Repository"
            name="repository"
            placeholder="owner/name or a URL"
            suggestions={recent}
          />
          <Field label="Branch" name="ref" placeholder="Default branch" />
          <Field
            label="Environment"
            name="environment"
            options={options}
            initial={environments.find((environment) => environment.default)?.id}
          />
          <Field
            label="Model"
            name="model"
            placeholder="Default model"
            suggestions={["opus", "sonnet", "haiku"]}
          />
        </div>
      </Form>
    </section>
  );
}

function Row({ session }: { session: Session }) {
  const isAnotherUsers = session.owner_id !== useCurrentUser().user_id;
  const facts = [
    isAnotherUsers && session.owner,
    session.routine_id && "routine",
    session.repositories.map(repositoryName)[0],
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
        <Badge status={session.state} />
      </Link>
    </li>
  );
}

export function Sessions() {
  const [filter, setFilter] = useState({ search: "", shared: false, archived: false, limit: 50 });
  const sessions = useGet("/v1/sessions", {
    query: { needs_input_first: true, ...filter },
    refreshSecs: 3,
  });
  const environments = useGet("/v1/environments");
  const recent = [...new Set(sessions.data?.flatMap((session) => session.repositories))];
  const filterCheckbox = (key: "shared" | "archived", label: string) => (
    <label class="checkbox">
      <input
        type="checkbox"
        checked={filter[key]}
        onChange={() => setFilter({ ...filter, [key]: !filter[key] })}
      />{" "}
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
        {filterCheckbox("shared", "Shared by others")}
        {filterCheckbox("archived", "Archived")}
      </div>
      <Loaded from={sessions}>
        {(all) =>
          all.length === 0 ? (
            <Empty>
              {filter.search
                ? "No session matches. Try fewer words, or include archived sessions."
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
                <button onClick={() => setFilter({ ...filter, limit: filter.limit * 2 })}>
                  Show more
                </button>
              )}
            </>
          )
        }
      </Loaded>
    </Page>
  );
}
