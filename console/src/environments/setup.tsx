// What a sandbox starts from: the image, the scripts, and the snapshots that cache their result.
import { useGet } from "../api/queries";
import { size } from "../format";
import { ActionButton } from "../ui/button";
import { CodeField } from "../ui/code-editor";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { Fold } from "../ui/sections";
import { Table } from "../ui/table";
import { Age } from "../ui/time";
import { rebuildItem } from "./actions";
import { Lowered } from "./ceiling";
import { type TabProps, USUAL_PLACE } from "./settings";

function ImageField({ environment, form }: TabProps) {
  const permitted = environment.effective?.ceilings.images ?? [];
  const stored = (useGet("/v1/images").data ?? [])
    .filter(({ pool_id }) => !pool_id || pool_id === form.values.pool)
    .map(({ name }) => name);
  const isPermitted = (name: string) => permitted.length === 0 || permitted.includes(name);
  const names = new Set([...["default", ...stored].filter(isPermitted), form.values.image]);
  return (
    <SelectField
      {...form.field("image")}
      label="Image"
      options={[...names].map((name) => ({
        value: name,
        title: name,
        disabled: !isPermitted(name),
      }))}
      hint={
        permitted.length > 0 && (
          <>
            The team allows {permitted.join(", ")}.{" "}
            <Lowered environment={environment} name="image" />
          </>
        )
      }
    />
  );
}

function DevContainerField({ environment, form }: TabProps) {
  const { value, onChange, ...field } = form.field("devcontainer");
  const isForbidden = !!environment.effective?.ceilings.images?.length;
  if (isForbidden && !value) return null;
  return (
    <>
      <Checkbox
        name="uses_devcontainer"
        value={!!value}
        onChange={(isOn) => onChange(isOn ? USUAL_PLACE : "")}
        label="Dev container"
        hint="Sessions start from the first repository's devcontainer.json."
      />
      <Lowered environment={environment} name="devcontainer" />
      {value && (
        <div className="environment-narrow">
          <TextField
            {...field}
            value={value === USUAL_PLACE ? "" : value}
            onChange={(path) => onChange(path || USUAL_PLACE)}
            label="Path of devcontainer.json"
            code
            placeholder=".devcontainer/devcontainer.json"
          />
        </div>
      )}
    </>
  );
}

function DockerField({ environment, form }: TabProps) {
  if (environment.effective?.ceilings.deny_docker) {
    return <Lowered environment={environment} name="docker" />;
  }
  return (
    <Checkbox
      {...form.field("docker")}
      label="Docker"
      hint="Scripts and sessions can run Docker and Compose. Images that setup pulls or builds are cached."
    />
  );
}

export function SetupTab(props: TabProps) {
  const { form, mayEdit } = props;
  return (
    <>
      <div className="environment-narrow">
        <ImageField {...props} />
      </div>
      <DevContainerField {...props} />
      <DockerField {...props} />
      <CodeField
        {...form.field("setup_script")}
        label="Setup script"
        language="shell"
        rows={8}
        readOnly={!mayEdit}
        placeholder="Such as: npm ci"
        hint="Runs once as root, after checkout. The result is cached as a snapshot."
      />
      {!form.values.setup_script && !form.values.devcontainer && (
        <Checkbox
          {...form.field("skip_detection")}
          label="Do not detect the setup"
          hint="With no setup script, berth installs the toolchains and dependencies that each repository declares."
        />
      )}
      <CodeField
        {...form.field("start_script")}
        label="Start script"
        language="shell"
        rows={3}
        readOnly={!mayEdit}
        placeholder="Such as: service postgresql start"
        hint="Runs each time a sandbox starts. Put & after a command that does not end."
      />
      <TextField
        {...form.field("check")}
        label="Test command"
        rows={1}
        code
        placeholder="Such as: npm test"
        hint="The agent is told to run the tests with this."
      />
      <Fold title="Caching and timeout" startsOpen={!!form.values.cache_key_files}>
        <div className="fields">
          <TextField
            {...form.field("cache_key_files")}
            label="Cache key files"
            rows={2}
            code
            placeholder="package-lock.json"
            hint="Setup runs again when one of these paths or globs changes. One on each line."
          />
          <TextField
            {...form.field("setup_timeout_secs")}
            label="Setup timeout"
            hint="For each of the checkout, the setup script and the start script."
          />
        </div>
        <Checkbox
          {...form.field("setup_in_volumes")}
          label="The setup script writes only to /workspace and /root"
          hint="Sidecar pods can then cache its result."
        />
      </Fold>
    </>
  );
}

export function Snapshots({ environment, mayEdit }: TabProps) {
  const { snapshots } = environment;
  const { title, run, confirmation } = rebuildItem(environment);
  const rebuild = mayEdit && snapshots.length > 0 && (
    <ActionButton {...{ run, confirmation }}>{title}</ActionButton>
  );
  return (
    <Card
      title="Snapshots"
      actions={rebuild}
      description={
        snapshots.length === 0 &&
        "None yet. Your next session with a repository or a setup script builds one."
      }
    >
      <Table
        columns={[
          { title: "Built", cell: (snapshot) => <Age time={snapshot.created_at} /> },
          { title: "Size", numeric: true, cell: (snapshot) => size(snapshot.bytes) },
        ]}
        rows={snapshots}
        rowKey={(snapshot) => snapshot.created_at + snapshot.bytes}
        empty={null}
      />
    </Card>
  );
}
