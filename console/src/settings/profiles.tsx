// The card for the user's profile and the team's. Only a terminal can push one.
import { UserRound, UsersRound } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { age, size } from "../format";
import { ActionButton, Button } from "../ui/button";
import { Dialog } from "../ui/dialog";
import { Card, Loaded } from "../ui/layout";
import { Row, Rows } from "../ui/rows";
import { useCurrentUser } from "../user";
import { summarize } from "./profile-summary";
import "./settings.css";

export const useProfiles = () =>
  [
    useGet("/v1/profiles/{whose}", { path: { whose: "user" } }),
    useGet("/v1/profiles/{whose}", { path: { whose: "team" } }),
  ] as const;

function ProfileRow({ scope, files, updated_at }: Schemas["Profile"]) {
  const [isOpen, setOpen] = useState(false);
  const isTeam = scope === "team";
  const mayChange = useCurrentUser().role === "owner" || !isTeam;
  const name = isTeam ? "the team's profile" : "your profile";
  const row = { icon: isTeam ? UsersRound : UserRound, title: isTeam ? "The team's" : "Yours" };
  if (!updated_at) {
    const advice = (
      <>
        Fill it with <code>berth profile push{isTeam && " DIR --team"}</code>
      </>
    );
    return <Row {...row} notes={["Empty", mayChange && advice]} />;
  }
  return (
    <Row {...row} notes={[summarize(files), `Pushed ${age(updated_at)}`]}>
      <Button small aria-label={`Files of ${name}`} onClick={() => setOpen(true)}>
        Files
      </Button>
      {mayChange && (
        <ActionButton
          small
          aria-label={`Clear ${name}`}
          confirmation={{
            title: `Clear ${name}?`,
            body: "Each session loses it at its next start.",
            action: "Clear",
          }}
          run={() => api.delete("/v1/profiles/{whose}", { path: { whose: scope } })}
        >
          Clear
        </ActionButton>
      )}
      <Dialog title={`Files of ${name}`} isOpen={isOpen} onClose={() => setOpen(false)}>
        <ul className="settings-files">
          {files.map(({ path, bytes }) => (
            <li key={path}>
              <span>{path}</span> <small>{size(bytes)}</small>
            </li>
          ))}
        </ul>
      </Dialog>
    </Row>
  );
}

export function Profiles() {
  const [own, team] = useProfiles();
  return (
    <Card
      id="profiles"
      title="Profiles"
      description="Instructions, skills, commands, subagents and plugins that every session has."
    >
      <Loaded from={own}>
        {(mine) => (
          <Rows>
            <ProfileRow {...mine} />
            {team.data && <ProfileRow {...team.data} />}
          </Rows>
        )}
      </Loaded>
    </Card>
  );
}
