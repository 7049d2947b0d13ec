// What can be done to a routine as a whole.
import { Copy, MessageSquareText, Pause, Play, Trash2 } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { api, postOnce } from "../api/client";
import type { Routine } from "../api/types";
import { forget } from "../storage";
import { ActionButton } from "../ui/button";
import { useCommands } from "../ui/commands";
import { copyText } from "../ui/copy";
import { Dialog } from "../ui/dialog";
import { TextField } from "../ui/fields";
import { Form, useForm } from "../ui/form";
import { Menu, type MenuItem, runItem } from "../ui/menu";
import { useTab } from "../ui/sections";
import { toast } from "../ui/toast";
import { useCurrentUser } from "../user";

function RunWithText({ id, run }: { id: string; run: (text: string) => Promise<void> }) {
  const form = useForm(`run ${id}`, { text: "" });
  return (
    <Form form={form} submit={({ text }) => run(text)} button="Run">
      <TextField
        {...form.field("text")}
        label="Text"
        rows={5}
        required
        hint="The agent gets it as data beside the prompt, as it would from an API call."
      />
    </Form>
  );
}

export function Actions({ routine: { id, name, paused } }: { routine: Routine }) {
  const path = { routine: id };
  const { user_id } = useCurrentUser();
  const [, navigate] = useLocation();
  const [hasDialog, setDialog] = useState(false);
  const isEditing = useTab([{ name: "" }, { name: "settings" }]) === "settings";
  const run = async (text?: string) => {
    const { session_id } = await postOnce("/v1/routines/{routine}/runs", { path, body: { text } });
    setDialog(false);
    const open = { title: "Open", run: async () => navigate(`/sessions/${session_id}`) };
    if (session_id) toast("The run has started.", open);
  };
  const toggle = {
    title: paused ? "Resume" : "Pause",
    run: () => api.post(`/v1/routines/{routine}/${paused ? "resume" : "pause"}`, { path }),
  };
  const remove = async () => {
    await api.delete("/v1/routines/{routine}", { path });
    navigate("/routines");
    forget(user_id, id);
    toast(`${name} is deleted.`);
  };
  const items: MenuItem[] = [
    { title: "Run with text", icon: MessageSquareText, run: () => setDialog(true) },
    { title: "Copy id", icon: Copy, run: () => copyText(id).then(() => toast("Copied the id.")) },
    {
      title: "Delete",
      icon: Trash2,
      danger: true,
      run: remove,
      confirmation: {
        title: `Delete “${name}”?`,
        body: "Its list of runs is deleted with it. Their sessions are kept.",
        action: "Delete",
      },
    },
  ];
  useCommands(
    [{ title: "Run now", run: () => run() }, toggle, ...items].map((item) => ({
      title: item.title,
      group: "Routine",
      run: () => runItem(item),
    })),
  );
  return (
    <>
      <ActionButton icon={paused ? undefined : Pause} run={toggle.run}>
        {toggle.title}
      </ActionButton>
      <ActionButton kind={isEditing ? undefined : "primary"} icon={Play} run={() => run()}>
        Run now
      </ActionButton>
      <Menu label="Actions for the routine" items={items} />
      <Dialog title={`Run “${name}”`} isOpen={hasDialog} onClose={() => setDialog(false)}>
        <RunWithText id={id} run={run} />
      </Dialog>
    </>
  );
}
