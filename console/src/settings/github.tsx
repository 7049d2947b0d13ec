// The card for the user's linked GitHub accounts.
import { Link2 } from "lucide-react";
import { Link } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { Card } from "../ui/layout";
import { Row, Rows } from "../ui/rows";
import { useCurrentUser } from "../user";
import { linkAccount } from "./github-flow";

function Account({ app: { host, name, linked } }: { app: Schemas["App"] }) {
  return (
    <Row
      icon={Link2}
      title={linked ? `${linked} on ${host}` : host}
      notes={[
        linked
          ? `Your sessions get tokens from the App ${name}`
          : `Link your account to the App ${name}, and you need no personal token`,
      ]}
    >
      {linked ? (
        <ActionButton
          small
          aria-label={`Unlink your account on ${host}`}
          confirmation={{
            title: `Unlink ${linked}?`,
            body: "Your sessions lose the App's tokens at once, even those that are running.",
            action: "Unlink",
          }}
          run={() => api.delete("/v1/connections/github/{host}", { path: { host } })}
        >
          Unlink
        </ActionButton>
      ) : (
        <ActionButton
          small
          aria-label={`Link your account on ${host}`}
          run={() => linkAccount(host)}
        >
          Link
        </ActionButton>
      )}
    </Row>
  );
}

export function GitHub() {
  const apps = useGet("/v1/github/apps");
  const isOwner = useCurrentUser().role === "owner";
  const withoutApp = isOwner ? (
    <>
      With a <Link href="/team/server">GitHub App</Link>, nobody needs a personal token.
    </>
  ) : (
    "If an owner creates a GitHub App, you can link your account here."
  );
  return (
    <Card
      id="github"
      title="GitHub"
      description={apps.data?.length === 0 ? withoutApp : "Your linked account."}
    >
      <ErrorMessage error={apps.error} retry={apps.refetch} />
      <Rows>
        {apps.data?.map((app) => (
          <Account key={app.host} app={app} />
        ))}
      </Rows>
    </Card>
  );
}
