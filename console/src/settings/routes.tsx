// The user's own settings.
import { LogOut } from "lucide-react";
import { useEffect } from "react";
import { Route, Switch } from "wouter";
import { useLocationProperty } from "wouter/use-browser-location";
import { useGet } from "../api/queries";
import { Connectors } from "../connectors/card";
import { CONNECTOR_CALLBACK_PATH, ConnectorCallback } from "../connectors/sign-in";
import { signOut } from "../sign-in/sign-out";
import { ActionButton } from "../ui/button";
import { Card, Loaded, Page } from "../ui/layout";
import { OwnLimits } from "../usage/limits";
import { useCurrentUser } from "../user";
import { Agents } from "./agents";
import { Author } from "./author";
import { GitHosts } from "./git-hosts";
import { GitWebhooks } from "./git-webhooks";
import { GitHub } from "./github";
import { CALLBACK_PATH, CREATE_PATH, GitHubCallback, GitHubCreate } from "./github-flow";
import { ModelKeys } from "./model-keys";
import { Profiles, useProfiles } from "./profiles";
import { Tokens } from "./tokens";
import { Webhooks } from "./webhooks";

function Settings() {
  const me = useCurrentUser();
  const connections = useGet("/v1/connections");
  // The cards fetch these too. An anchor is found only once all of them have their heights.
  const lists = [
    useGet("/v1/github/apps"),
    useGet("/v1/connectors"),
    useGet("/v1/tokens"),
    useGet("/v1/webhooks"),
  ];
  const forAgents = [useGet("/v1/agents"), ...useProfiles()];
  const isLoaded = [connections, ...lists, ...forAgents].every((query) => !query.isPending);
  const anchor = useLocationProperty(() => location.hash.slice(1));
  useEffect(() => {
    if (isLoaded && anchor) document.getElementById(anchor)?.scrollIntoView();
  }, [isLoaded, anchor]);
  return (
    <Page
      title="Settings"
      description={`Signed in as ${me.email}, ${me.role === "owner" ? "an owner" : "a member"}`}
      actions={
        <ActionButton icon={LogOut} run={signOut}>
          Sign out
        </ActionButton>
      }
    >
      <Loaded from={connections}>
        {(connected) => (
          <>
            <ModelKeys connections={connected} />
            <GitHosts connections={connected} />
            <GitHub />
            <GitWebhooks connections={connected} />
            <Connectors />
            <Agents />
            <Profiles />
            <Author />
            <Webhooks />
            <Tokens />
            <Card id="limits" title="Your limits" description="An owner sets these for each user.">
              <OwnLimits />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}

export default function Routes() {
  return (
    <Switch>
      <Route path={CALLBACK_PATH} component={GitHubCallback} />
      <Route path={CREATE_PATH} component={GitHubCreate} />
      <Route path={CONNECTOR_CALLBACK_PATH} component={ConnectorCallback} />
      <Route component={Settings} />
    </Switch>
  );
}
