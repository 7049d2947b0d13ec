// The page of one session: its header, its conversation, and a pane beside that.
import { SearchX } from "lucide-react";
import { useEffect, useRef } from "react";
import { Group, Panel, Separator } from "react-resizable-panels";
import { Link } from "wouter";
import { hasCode } from "../api/client";
import { useGet } from "../api/queries";
import { placed } from "../sessions/groups";
import { useWatching } from "../sessions/notifications";
import { overview } from "../sessions/overview";
import { takeFocus } from "../shell/focus";
import { useTitle } from "../shell/title";
import { SidebarButton } from "../shell/top-bar";
import { useStored } from "../storage";
import { CopyButton } from "../ui/copy";
import { Code, ErrorMessage } from "../ui/error";
import { Card, type Children, Empty, Loaded, OnDemand, Page } from "../ui/layout";
import { useCurrentUser } from "../user";
import { useArrangement } from "./arrangement";
import { Conversation } from "./conversation/conversation";
import { useDraft } from "./conversation/draft";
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
  const paneElement = useRef<HTMLElement>(null);
  useEffect(() => {
    const element = paneElement.current;
    if (!named) takeFocus(document.querySelector(".session-panel"));
    else if (!element?.contains(document.activeElement)) element?.focus();
  }, [named, pane]);
  return (
    <div className="session">
      <header className="session-bar">
        <Header {...props} />
        <PaneTabs arrangement={arrangement} />
      </header>
      {!showsConversation && <ErrorMessage error={props.log.error} />}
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
            <section
              className="session-panel"
              aria-label={pane.title}
              tabIndex={-1}
              ref={paneElement}
            >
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

/** A component of its own, so that other sessions' changes do not render the conversation. */
function Presence({ session, isMine, refetch }: SessionProps & { refetch: () => unknown }) {
  const { session_id: id } = session;
  useWatching(id, isMine);
  // A new title is no event in the log.
  const listed = placed(overview.useValue().data).find((one) => one.session.session_id === id);
  const isRenamed = !!listed && listed.session.title !== session.title;
  useEffect(() => void (isRenamed && refetch()), [isRenamed, refetch]);
  return null;
}

/** The page while there is no session to show. */
const Frame = ({ children }: Children) => (
  <div className="session">
    <header className="session-bar">
      <div className="session-header">
        <SidebarButton />
      </div>
    </header>
    <div className="session-panels">{children}</div>
  </div>
);

/** What the user had typed for a session that is gone. */
function Unsent({ id }: { id: string }) {
  const comments = Object.values(useStored<Record<string, string>>(`review texts ${id}`, {})[0]);
  const text = [useDraft(id).text, ...comments].filter(Boolean).join("\n\n");
  if (!text) return null;
  return (
    <Card title="What you had not sent" actions={<CopyButton text={text} label="the text" />}>
      <pre>{text}</pre>
    </Card>
  );
}

const Gone = ({ id }: { id: string }) => (
  <Page title="Session not found">
    <Empty
      icon={SearchX}
      action={
        <Link className="button" href="/sessions">
          Go to your sessions
        </Link>
      }
    >
      It has been deleted, or its owner does not share it. <Code code="session_not_found" />
    </Empty>
    <Unsent id={id} />
  </Page>
);

export function SessionPage({ id, pane }: { id: string; pane?: string }) {
  const record = useGet("/v1/sessions/{id}", { path: { id } });
  const log = useLog(id, record.refetch);
  const me = useCurrentUser();
  const { data: session, error, refetch } = record;
  if ([error, log.error].some((one) => hasCode(one, "session_not_found")))
    return (
      <Frame>
        <Gone id={id} />
      </Frame>
    );
  if (!session) {
    return (
      <Frame>
        <div className="page-body">
          <Loaded from={record}>{() => null}</Loaded>
        </div>
      </Frame>
    );
  }
  const props = { session, log, isMine: session.owner_id === me.user_id };
  return (
    <>
      <Workbench {...props} named={pane} />
      <Presence {...props} refetch={refetch} />
    </>
  );
}
