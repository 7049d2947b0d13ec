// The page that approves `berth login` in a terminal.
import { CircleCheck, Unlink } from "lucide-react";
import { useState } from "react";
import { api, hasCode } from "../api/client";
import { TextField } from "../ui/fields";
import { Form, useForm } from "../ui/form";
import { Empty, Page } from "../ui/layout";
import { useCurrentUser } from "../user";
import "./sign-in.css";

const DAYS = 30;

function Request({ digest }: { digest: string }) {
  const me = useCurrentUser();
  const form = useForm(`approve ${digest}`, { name: "terminal" });
  const [isDone, setDone] = useState(false);
  const approve = async ({ name }: typeof form.values) => {
    const body = { name: name.trim(), digest: `sha256:${digest}`, expires_in_secs: DAYS * 86_400 };
    await api.post("/v1/tokens", { body }).catch((error) => {
      throw hasCode(error, "conflict") ? new Error("This request was already approved.") : error;
    });
    setDone(true);
  };
  if (isDone) {
    return (
      <Empty icon={CircleCheck} title="The terminal is signed in">
        You can close this page.
      </Empty>
    );
  }
  return (
    <div className="card approve">
      <h2>
        Code <code>{digest.slice(0, 8).toUpperCase()}</code>
      </h2>
      <p>
        Approve only if you have just run <code>berth login</code> yourself, and it shows this code.
        That terminal can then act as {me.email} for {DAYS} days. If someone sent you this link,
        close it.
      </p>
      <Form form={form} button="Approve" submit={approve}>
        <TextField label="Name for this terminal" required {...form.field("name")} />
      </Form>
    </div>
  );
}

export default function Approve({ digest }: { digest: string }) {
  return (
    <Page title="Sign in a terminal">
      {/^[0-9a-f]{64}$/.test(digest) ? (
        <Request key={digest} digest={digest} />
      ) : (
        <Empty icon={Unlink} title="This link is not complete">
          Copy the whole link from the terminal. It may go on in the next line.
        </Empty>
      )}
    </Page>
  );
}
