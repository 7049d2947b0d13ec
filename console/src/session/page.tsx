// The page of one session: its header, its conversation, and a pane beside that.
import { Group, Panel, Separator } from "react-resizable-panels";
import { useGet } from "../api/queries";
import { useTitle } from "../shell/title";
import { useStored } from "../storage";
import { Loaded, OnDemand } from "../ui/layout";
import { useCurrentUser } from "../user";
import { useArrangement } from "./arrangement";
import { Conversation } from "./conversation/conversation";
import { Header } from "./header";
import { useLog } from "./log";
import "./page.css";
import { PaneTabs } from "./pane-tabs";
import type { SessionProps } from "./props";

const MIN_WIDTH = 360;

function Workbench({ named, ...props }: SessionProps & { named?: string }) {
  const arrangement = useArrangement(props, named);
  const { pane, showsConversation } = arrangement;
  const [share, setShare] = useStored("pane share", 50);
  const isSplit = pane && showsConversation;
  const minSize = isSplit ? MIN_WIDTH : 0;
  useTitle(props.session.title);
  return (
    <div className="session">
      <header className="session-bar">
        <Header {...props} />
        <PaneTabs arrangement={arrangement} />
      </header>
      <Group
        className="session-panels"
        defaultLayout={isSplit ? { conversation: 100 - share, pane: share } : undefined}
        onLayoutChanged={(layout, { isUserInteraction }) =>
          isUserInteraction && layout.pane && setShare(layout.pane)
        }
      >
        {showsConversation && (
          <Panel id="conversation" minSize={minSize}>
            <section className="session-panel" aria-label="Conversation" tabIndex={-1}>
              <OnDemand>
                <Conversation {...props} />
              </OnDemand>
            </section>
          </Panel>
        )}
        {isSplit && <Separator className="session-separator" aria-label="Width of the pane" />}
        {pane && (
          <Panel id="pane" minSize={minSize}>
            <section className="session-panel" aria-label={pane.title} tabIndex={-1}>
              <OnDemand key={pane.name}>
                <pane.Content {...props} />
              </OnDemand>
            </section>
          </Panel>
        )}
      </Group>
    </div>
  );
}

export function SessionPage({ id, pane }: { id: string; pane?: string }) {
  const record = useGet("/v1/sessions/{id}", { path: { id } });
  const log = useLog(id, record.refetch);
  const me = useCurrentUser();
  return (
    <Loaded from={record}>
      {(session) => (
        <Workbench {...{ session, log }} isMine={session.owner_id === me.user_id} named={pane} />
      )}
    </Loaded>
  );
}
