// Auto-fix for the session's pull request, and its settings.
import { api } from "../../api/client";
import { refreshAll, useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { cost } from "../../format";
import { ActionButton } from "../../ui/button";
import { TextField } from "../../ui/fields";
import { Form, useForm } from "../../ui/form";
import { Loaded } from "../../ui/layout";
import { readSettings, setting, showSettings } from "../../ui/settings";
import type { SessionProps } from "../props";

const SETTINGS = {
  max_attempts: setting.wholeNumber,
  max_cost_usd: setting.optional(setting.dollars),
  bots: {
    show: (names?: string[] | null) => (names ?? []).join(", "),
    read: (text: string) => text.split(/[\s,]+/).filter(Boolean),
  },
  prompt: setting.optional(setting.verbatim),
};

/** The server's defaults. */
const DEFAULTS = { max_attempts: 5, max_cost_usd: 25 };

function Settings({ session, current }: SessionProps & { current?: Schemas["AutoFix"] }) {
  const path = { id: session.session_id };
  const form = useForm(`auto-fix ${path.id}`, showSettings(SETTINGS, current ?? DEFAULTS));
  const submit = async () => {
    // Saving sends only the edits, so that it undoes nothing that was set elsewhere.
    const body = await readSettings(SETTINGS, current ? form.edits : form.values);
    if (current) await api.patch("/v1/sessions/{id}/auto-fix", { path, body });
    else await api.put("/v1/sessions/{id}/auto-fix", { path, body });
    await refreshAll();
  };
  const isShell = session.agent === "shell";
  return (
    <Form
      {...{ form, submit }}
      button={current ? "Save and reset the count" : "Turn on auto-fix"}
      done={current && "Saved."}
      beside={
        current && (
          <ActionButton run={() => api.delete("/v1/sessions/{id}/auto-fix", { path })}>
            Turn off auto-fix
          </ActionButton>
        )
      }
    >
      <div className="review-pair">
        <TextField label="Attempt limit" inputMode="numeric" {...form.field("max_attempts")} />
        <TextField
          label="Cost limit (USD)"
          inputMode="decimal"
          placeholder="No limit"
          {...form.field("max_cost_usd")}
        />
      </div>
      <TextField
        label="Bots whose comments count"
        placeholder="None. Separate names with commas"
        {...form.field("bots")}
      />
      <TextField
        label={isShell ? "Command for each attempt" : "Message for each attempt"}
        placeholder={isShell ? undefined : "berth's own message"}
        rows={2}
        code={isShell}
        required={isShell}
        {...form.field("prompt")}
      />
    </Form>
  );
}

export function AutoFix(props: SessionProps) {
  const { session, log } = props;
  const path = { id: session.session_id };
  const status = useGet("/v1/sessions/{id}/auto-fix", {
    path,
    enabled: session.auto_fix,
    refreshSecs: 20,
  });
  const news = log.events?.findLast((event) => event.type === "auto_fix");
  return (
    <section className="review-auto-fix stack">
      <h3>Auto-fix is {session.auto_fix ? "on" : "off"}</h3>
      {session.auto_fix ? (
        <Loaded from={status}>
          {({ settings, attempts, cost_usd }) => (
            <>
              <p className="muted">
                It has made {attempts} of {settings.max_attempts} attempts, and spent{" "}
                {cost(cost_usd)}
                {settings.max_cost_usd == null ? "" : ` of ${cost(settings.max_cost_usd)}`}.{" "}
                {news?.type === "auto_fix" && news.code && news.message}
              </p>
              <Settings {...props} current={settings} />
            </>
          )}
        </Loaded>
      ) : (
        <>
          <p className="muted">
            It starts a turn when a check fails or a reviewer comments.{" "}
            {news?.type === "auto_fix" && news.code && news.message}
          </p>
          <Settings {...props} />
        </>
      )}
    </section>
  );
}
