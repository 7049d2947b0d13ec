// What the server stores: its free space, its limits, and the key that encrypts secrets.
import { api } from "../api/client";
import { useGet } from "../api/queries";
import { size } from "../format";
import { ActionButton } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { Card, Loaded } from "../ui/layout";
import { Facts } from "../ui/rows";
import { toast } from "../ui/toast";

/** The server gives the largest number of its type for no limit. */
const isUnlimited = (limit: number) => limit === 2 ** 32 - 1 || !Number.isSafeInteger(limit);
const bytes = (limit: number) => (isUnlimited(limit) ? "No limit" : size(limit));
const count = (limit: number) => (isUnlimited(limit) ? "No limit" : limit.toLocaleString());

export function Storage() {
  return (
    <Card
      title="Storage"
      description="The limits apply to each session. They are flags of the server."
    >
      <Loaded from={useGet("/v1/storage", { refreshSecs: 30 })}>
        {({ problem, free_bytes, reserve_bytes, limits }) => (
          <>
            <ErrorMessage error={problem ? new Error(problem) : null} />
            <Facts
              facts={{
                "Free disk space": typeof free_bytes === "number" && size(free_bytes),
                "Reserve for a full disk": typeof reserve_bytes === "number" && size(reserve_bytes),
                "Conversation and output": bytes(limits.log_bytes),
                "Stored files": bytes(limits.layer_bytes),
                "Files of earlier turns": bytes(limits.checkpoint_history_bytes),
                "Network decisions": count(limits.egress_records),
                "Queued messages": count(limits.queued_messages),
              }}
            />
          </>
        )}
      </Loaded>
    </Card>
  );
}

export function SealingKey() {
  const rotate = async () => {
    const { key_id, resealed } = await api.post("/v1/team/sealing-key");
    toast(`The sealing key is now ${key_id}. Secrets encrypted again: ${resealed}.`);
  };
  const confirmation = {
    title: "Rotate the sealing key?",
    body:
      "Every stored secret is encrypted again while sessions keep running. If you keep a copy " +
      "of the key for your backups, copy it again afterwards.",
    action: "Rotate",
    isDestructive: false,
  };
  return (
    <Card
      title="Sealing key"
      description="It encrypts every stored key, token and credential."
      actions={
        <ActionButton confirmation={confirmation} run={rotate}>
          Rotate the key
        </ActionButton>
      }
    />
  );
}
