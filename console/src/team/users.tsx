// The team's users.
import { Plus } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { User } from "../api/types";
import { Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Dialog } from "../ui/dialog";
import { SelectField, TextField } from "../ui/fields";
import { useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Badge, Card, Empty, Loaded } from "../ui/layout";
import { Menu } from "../ui/menu";
import { atField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { setting } from "../ui/settings";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { ShownOnce } from "../ui/shown-once";
import { Age } from "../ui/time";
import { describeLimits } from "../usage/limits";
import { useCurrentUser } from "../user";
import { useUserActions, useUserTokens } from "./user-actions";

const ROLES = [
  { value: "member", title: "Member" },
  { value: "owner", title: "Owner" },
] as const;

const LIMITS = {
  max_daily_cost_usd: setting.optional(setting.dollars),
  max_sessions: setting.optional(setting.wholeNumber),
};

/** A longer list gets a search field. */
const FEW_USERS = 8;

function AddForm({ onClose }: Closable) {
  const { show } = useUserTokens();
  const form = useForm("new user", { email: "", role: "member" as User["role"] });
  const submit = async (values: typeof form.values) => {
    const body = { ...values, email: values.email.trim() };
    const { user_id, token } = await api
      .post("/v1/users", { body })
      .catch(atField("email", "name_taken"))
      .catch(atField("email", "invalid_request"));
    show(user_id, body.email, token);
  };
  return (
    <FormDialog title="Add a user" button="Add" {...{ form, submit, onClose }}>
      <TextField label="Email" inputMode="email" required {...form.field("email")} />
      <SelectField
        label="Role"
        options={[...ROLES]}
        hint="Members run sessions. Owners also manage the team and the server."
        {...form.field("role")}
      />
    </FormDialog>
  );
}

function LimitsForm({ user, onClose }: Closable & { user: User }) {
  const path = { user: user.user_id };
  const form = useSettingsForm({
    key: `limits ${user.user_id}`,
    record: user.limits,
    settings: LIMITS,
    load: async () =>
      (await api.get("/v1/users")).find(({ user_id }) => user_id === user.user_id)!.limits,
    save: async (body) => {
      const { limits } = await api.patch("/v1/users/{user}/limits", { path, body });
      onClose();
      return limits;
    },
  });
  return (
    <Dialog isOpen title={`Limits of ${user.email}`} onClose={onClose}>
      <SettingsForm form={form}>
        <div className="fields">
          <TextField
            label="Cost limit per day (USD)"
            inputMode="decimal"
            placeholder="No limit"
            hint="A day starts at midnight UTC."
            {...form.field("max_daily_cost_usd")}
          />
          <TextField
            label="Sessions at once"
            inputMode="numeric"
            placeholder="No limit"
            {...form.field("max_sessions")}
          />
        </div>
      </SettingsForm>
    </Dialog>
  );
}

export function Users() {
  const me = useCurrentUser();
  const users = useGet("/v1/users");
  const { secrets } = useUserTokens();
  const actionsFor = useUserActions();
  const [isAdding, setAdding] = useState(false);
  const [limitedId, setLimitedId] = useState<string>();
  const [search, setSearch] = useState("");
  useCommands([{ group: "Team", title: "Add a user", run: () => setAdding(true) }]);
  const limited = users.data?.find(({ user_id }) => user_id === limitedId);
  const row = (user: User) => {
    const isFirst = user === users.data?.[0];
    return (
      <Row
        key={user.user_id}
        title={user.email}
        badge={user.user_id === me.user_id && <Badge>You</Badge>}
        notes={[
          isFirst ? (
            "The server's own account"
          ) : (
            <>
              Added <Age time={user.created_at} />
            </>
          ),
          describeLimits(user.limits),
        ]}
      >
        {user.disabled ? (
          <Badge tone="bad">Disabled</Badge>
        ) : (
          <span className="muted">{user.role === "owner" ? "Owner" : "Member"}</span>
        )}
        <Menu
          label={`Manage ${user.email}`}
          items={[
            { title: "Limits…", run: () => setLimitedId(user.user_id) },
            ...(isFirst ? [] : actionsFor(user)),
          ]}
        />
      </Row>
    );
  };
  const list = (all: User[]) => {
    const found = all.filter(({ email }) =>
      email.toLowerCase().includes(search.trim().toLowerCase()),
    );
    return found.length > 0 ? <Rows>{found.map(row)}</Rows> : <Empty>No user matches.</Empty>;
  };
  return (
    <Card
      title="Users"
      description="A user's sessions and private environments are hidden even from owners."
      actions={
        <Button kind="primary" icon={Plus} onClick={() => setAdding(true)}>
          Add user
        </Button>
      }
    >
      <ShownOnce secrets={secrets} />
      {(users.data?.length ?? 0) > FEW_USERS && (
        <input
          type="search"
          aria-label="Find a user"
          placeholder="Find a user"
          value={search}
          onChange={(event) => setSearch(event.target.value)}
        />
      )}
      <Loaded from={users}>{list}</Loaded>
      {isAdding && <AddForm onClose={() => setAdding(false)} />}
      {limited && <LimitsForm user={limited} onClose={() => setLimitedId(undefined)} />}
    </Card>
  );
}
