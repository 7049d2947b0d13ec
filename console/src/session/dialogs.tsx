// The dialogs of a session's menu.
import { Download } from "lucide-react";
import type { ReactNode } from "react";
import { useLocation } from "wouter";
import { hasTranscript, teleportsConversation } from "../agent-traits";
import { api, postOnce } from "../api/client";
import { repositoryName } from "../format";
import { parseRepository } from "../repository";
import { BranchField, RepositoryField } from "../repository-fields";
import { ActionButton } from "../ui/button";
import { Copy } from "../ui/copy";
import { SelectField, TextField } from "../ui/fields";
import { FieldError, Form, useForm } from "../ui/form";
import { setting } from "../ui/settings";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { toast } from "../ui/toast";
import { Details } from "./details";
import { hasCheckout } from "./panes";
import type { SessionProps } from "./props";

type Props = SessionProps & { close: () => void };

function Fork({ session, close }: Props) {
  const [, navigate] = useLocation();
  const form = useForm(`fork ${session.session_id}`, { at_turn: "" });
  const finished = (session.current_turn ?? session.turns + 1) - 1;
  const turns = Array.from({ length: finished }, (_, index) => String(finished - index));
  const fork = async () => {
    const { session_id } = await postOnce("/v1/sessions/{id}/fork", {
      path: { id: session.session_id },
      body: { at_turn: Number(form.values.at_turn) || undefined },
    });
    close();
    navigate(`/sessions/${session_id}`);
  };
  return (
    <Form form={form} submit={fork} button="Fork">
      <p className="muted">
        A fork is a new session with this one's files and conversation, on a branch of its own. It
        pushes nothing until you ask it to.
      </p>
      <SelectField
        label="Start from"
        options={[
          { value: "", title: "The latest stored files" },
          ...turns.map((turn) => ({ value: turn, title: `The end of turn ${turn}` })),
        ]}
        {...form.field("at_turn")}
      />
    </Form>
  );
}

function AddRepository({ session, close }: Props) {
  const form = useForm(`add repository ${session.session_id}`, { url: "", ref: "" });
  const parsedUrl = () => {
    try {
      return parseRepository(form.values.url);
    } catch (error) {
      throw new FieldError("url", (error as Error).message);
    }
  };
  const add = async () => {
    await api.post("/v1/sessions/{id}/repositories", {
      path: { id: session.session_id },
      body: { url: parsedUrl(), ref: form.values.ref.trim() || undefined },
    });
    close();
  };
  return (
    <Form form={form} submit={add} button="Add">
      <p className="muted">
        It is cloned beside the others, after any running turn, and has the same push rules.
      </p>
      <RepositoryField label="Repository" required {...form.field("url")} />
      <BranchField
        label="Start from"
        placeholder="The default branch"
        repository={form.values.url}
        {...form.field("ref")}
      />
    </Form>
  );
}

const BUDGET = {
  max_cost_usd: setting.optional(setting.dollars),
  max_time_secs: setting.optional(setting.duration),
};

function Limits({ session, close }: Props) {
  const path = { id: session.session_id };
  const form = useSettingsForm({
    key: `budget ${path.id}`,
    record: session.budget,
    settings: BUDGET,
    load: async () => (await api.get("/v1/sessions/{id}", { path })).budget,
    save: async (body) => {
      const { budget } = await api.patch("/v1/sessions/{id}/budget", { path, body });
      close();
      toast("The limits are saved.");
      return budget;
    },
  });
  return (
    <SettingsForm form={form}>
      <p className="muted">The session stops when all its turns together reach either limit.</p>
      <div className="fields">
        <TextField
          label="Cost limit (USD)"
          placeholder="No limit"
          inputMode="decimal"
          {...form.field("max_cost_usd")}
        />
        <TextField
          label="Time limit"
          placeholder="No limit, or such as 1h 30m"
          {...form.field("max_time_secs")}
        />
      </div>
    </SettingsForm>
  );
}

async function save(response: Promise<Response>, name: string) {
  // With this type, a browser never shows the file as a page of our origin.
  const file = new Blob([await (await response).blob()], { type: "application/octet-stream" });
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function Teleport({ session }: Props) {
  const path = { id: session.session_id };
  const checkouts = [
    ...(session.upload ? [session.upload.name] : []),
    ...session.repositories.map(repositoryName),
  ];
  const bundle = (checkout: number, name: string) => () =>
    save(
      api.getRaw("/v1/sessions/{id}/bundle", { path, query: { checkout } }),
      `${name.split("/").at(-1)}.bundle`,
    );
  const transcript = () =>
    save(api.getRaw("/v1/sessions/{id}/conversation", { path }), `${path.id}.tar`);
  return (
    <>
      {hasCheckout(session) && (
        <div className="stack">
          <p className="muted">
            Run this in your own checkout, to get the session's branch
            {teleportsConversation(session.agent) && " and conversation"}.
          </p>
          <Copy text={`berth --teleport ${path.id}`} label="the teleport command" />
        </div>
      )}
      <div className="row">
        {checkouts.map((name, index) => (
          <ActionButton key={name} small icon={Download} run={bundle(index, name)}>
            {checkouts.length > 1 ? `Git bundle of ${name.split("/").at(-1)}` : "Git bundle"}
          </ActionButton>
        ))}
        {hasTranscript(session.agent) && (
          <ActionButton small icon={Download} run={transcript}>
            Transcript
          </ActionButton>
        )}
      </div>
    </>
  );
}

export const DIALOGS = {
  details: { title: "Details", Content: Details },
  fork: { title: "Fork this session", Content: Fork },
  repository: { title: "Add a repository", Content: AddRepository },
  limits: { title: "Limits on cost and time", Content: Limits },
  teleport: { title: "Continue on your machine", Content: Teleport },
} satisfies Record<string, { title: string; Content: (props: Props) => ReactNode }>;

export type DialogName = keyof typeof DIALOGS;
