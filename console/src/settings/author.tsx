// The card for the author of the user's commits.
import { api } from "../api/client";
import type { Schemas, User } from "../api/types";
import { TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { setting } from "../ui/settings";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { useCurrentUser } from "../user";

const settings = { name: setting.optional(setting.text), email: setting.optional(setting.text) };

const toRecord = ({ git_identity }: User) => ({
  name: git_identity?.name ?? null,
  email: git_identity?.email ?? null,
});

export function Author() {
  const me = useCurrentUser();
  const form = useSettingsForm({
    key: "author",
    record: toRecord(me),
    settings,
    load: () => api.get("/v1/me").then(toRecord),
    save: (changes) => {
      // A first author needs both parts, and the placeholder has promised this address.
      const first = me.git_identity ? {} : { email: me.email };
      const body = { ...first, ...changes } as Schemas["Patch"];
      return api.patch("/v1/me/git-identity", { body }).then(toRecord);
    },
  });
  return (
    <Card id="author" title="Commit author" description="Your sessions commit under this name.">
      <SettingsForm form={form} button="Save author" done="Saved. New sessions use this author.">
        <div className="fields">
          <TextField label="Your name" required {...form.field("name")} />
          <TextField
            label="Commit email"
            inputMode="email"
            required={!!me.git_identity}
            placeholder={me.email}
            hint="Use an address that your git host account has."
            {...form.field("email")}
          />
        </div>
      </SettingsForm>
    </Card>
  );
}
