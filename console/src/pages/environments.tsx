// The list of environments, and the page of one environment.
import { Link, useLocation } from "wouter-preact";
import { api, hasCode, ApiError } from "../api/client";
import type { Environment, Schemas } from "../api/types";
import { age, size } from "../format";
import { useCurrentUser, useGet } from "../hooks";
import { ActionButton, Checkbox, Field, type FieldReader, Form } from "../ui/form";
import { Badge, Card, Loaded, Page, Table } from "../ui/layout";
import { EnvironmentForm } from "./environment-form";

type EnvironmentDetail = Schemas["EnvironmentDetail"];

export function Environments() {
  const environments = useGet("/v1/environments");
  const archived = useGet("/v1/environments", { query: { archived: true } }).data ?? [];
  const [, navigate] = useLocation();
  const create = async (field: FieldReader) => {
    const { id } = await api.post("/v1/environments", { body: { name: field("name").trim() } });
    navigate(`/environments/${id}`);
  };
  const row = (environment: Environment) => [
    <Link href={`/environments/${environment.id}`}>{environment.name}</Link>,
    environment.network,
    environment.image,
    <>
      {environment.default && <Badge status="default" />}{" "}
      {environment.shared && <Badge status="shared" />}
    </>,
  ];
  return (
    <Page title="Environments">
      <Loaded from={environments}>
        {(all) => (
          <Table
            head={["Name", "Network", "Image", "Use"]}
            rows={all.map(row)}
            empty="No environments yet. Create one below."
          />
        )}
      </Loaded>
      <Card title="New environment">
        <Form button="Create" submit={create}>
          <Field label="Name" name="name" required />
        </Form>
      </Card>
      {archived.length > 0 && (
        <Card title="Archived">
          <Table
            head={["Name", "Network", "Image", "Use"]}
            rows={archived.map(row)}
            empty="None."
          />
        </Card>
      )}
    </Page>
  );
}

function archiveQuestion(environment: EnvironmentDetail): string {
  const { routines = [], other_users_routines = 0 } = environment.used_by ?? {};
  const users = [
    ...routines,
    ...(other_users_routines ? [`${other_users_routines} of other users`] : []),
  ];
  const sentences = [
    `Archive ${environment.name}? No new session can use it until it is unarchived.`,
    environment.default &&
      "Another environment will become your default, and it may allow more network access.",
    users.length > 0 && `These routines will fail until they are moved: ${users.join(", ")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

interface CredentialsProps {
  environment: EnvironmentDetail;
  mayEdit: boolean;
  onChange: () => void;
}

function Credentials({ environment: { id, credentials }, mayEdit, onChange }: CredentialsProps) {
  const add = async (field: FieldReader) => {
    const name = field("name").trim();
    try {
      await api.post("/v1/environments/{environment}/credentials", {
        path: { environment: id },
        query: { replace: !!field("replace") },
        body: {
          name,
          kind: "header",
          hosts: field("hosts").match(/[^\s,]+/g) ?? [],
          header: field("header").trim(),
          prefix: field("prefix").trim(),
          secret: field("secret").trim(),
          setup: !!field("setup"),
        },
      });
    } catch (error) {
      if (!hasCode(error, "name_taken")) throw error;
      // The server's message suggests a command-line flag.
      const advice = "Choose another name, or tick the box that replaces it.";
      throw new ApiError(`A credential named ${name} already exists. ${advice}`, error.code);
    } finally {
      onChange();
    }
  };
  const remove = (name: string) =>
    api
      .delete("/v1/environments/{environment}/credentials/{name}", {
        path: { environment: id, name },
      })
      .then(onChange);
  return (
    <Card title="Credentials">
      <Table
        head={["Name", "Hosts", "Kind", ""]}
        empty="No credentials. The proxy adds a credential to requests outside the sandbox."
        rows={credentials.map(({ name, hosts, kind, setup }) => [
          name,
          hosts.join(", "),
          setup ? `${kind}, also in setup` : kind,
          mayEdit && (
            <ActionButton
              label={`Remove ${name}`}
              confirmation={`Remove ${name}?`}
              run={() => remove(name)}
            >
              Remove
            </ActionButton>
          ),
        ])}
      />
      {mayEdit && (
        <Form
          button="Add credential"
          submit={add}
          resetOnSuccess
          beside={
            <>
              <Checkbox name="setup">Also use it in the setup script</Checkbox>
              {credentials.length > 0 && (
                <Checkbox name="replace">Replace the credential with this name</Checkbox>
              )}
            </>
          }
        >
          <div class="fields">
            <Field label="Name" name="name" required />
            <Field label="Hosts" name="hosts" placeholder="api.example.com" required />
            <Field label="Header" name="header" initial="Authorization" required />
            <Field label="Prefix" name="prefix" initial="Bearer" />
          </div>
          <Field
            label="Secret"
            name="secret"
            type="password"
            required
            hint="Never shown again. For Basic, OAuth and AWS keys, use berth credential add."
          />
        </Form>
      )}
    </Card>
  );
}

export function EnvironmentPage({ id }: { id: string }) {
  const path = { environment: id };
  const loading = useGet("/v1/environments/{environment}", { path });
  const [, navigate] = useLocation();
  const isOwner = useCurrentUser().role === "owner";
  const post = (action: "use" | "unarchive" | "rebuild") => () =>
    api.post(`/v1/environments/{environment}/${action}`, { path }).then(loading.reload);
  const archive = async () => {
    // Fetch it again, because a routine may have been added since the page loaded.
    const current = await api.get("/v1/environments/{environment}", { path });
    if (!confirm(archiveQuestion(current))) return;
    await api.post("/v1/environments/{environment}/archive", { path });
    navigate("/environments");
  };
  return (
    <Loaded from={loading}>
      {(environment) => {
        const { name, archived, shared, snapshots } = environment;
        const mayManage = isOwner || !shared;
        const mayEdit = mayManage && !archived;
        const actions = (
          <>
            {environment.default ? (
              <Badge status="default">your default</Badge>
            ) : (
              !archived && <ActionButton run={post("use")}>Make it my default</ActionButton>
            )}
            {archived && mayManage && (
              <ActionButton run={post("unarchive")}>Unarchive</ActionButton>
            )}
            {mayEdit && (
              <ActionButton kind="danger" run={archive}>
                Archive
              </ActionButton>
            )}
          </>
        );
        return (
          <Page title={name} actions={actions}>
            <Card title="Configuration">
              {!mayEdit && (
                <p class="muted">
                  {archived
                    ? "This environment is archived."
                    : "This environment is shared, so only an owner can change it."}
                </p>
              )}
              <fieldset disabled={!mayEdit}>
                <EnvironmentForm record={environment} onSaved={loading.reload} />
              </fieldset>
            </Card>
            <Credentials environment={environment} mayEdit={mayEdit} onChange={loading.reload} />
            <Card title="Snapshots">
              <Table
                head={["Built", "Size"]}
                rows={snapshots.map((snapshot) => [age(snapshot.created_at), size(snapshot.bytes)])}
                empty="None yet. The next session with a repository or a setup script builds one."
              />
              {mayEdit && snapshots.length > 0 && (
                <ActionButton run={post("rebuild")}>Rebuild at the next start</ActionButton>
              )}
            </Card>
          </Page>
        );
      }}
    </Loaded>
  );
}
