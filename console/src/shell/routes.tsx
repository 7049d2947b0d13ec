// Which page each path shows. All but the workbench's are loaded on demand.
import { lazy } from "react";
import { Link, Route, Switch } from "wouter";
import { SessionPage } from "../session/page";
import { SessionList } from "../sessions/list/page";
import { NewTask } from "../sessions/new-task/page";
import { Empty, Page } from "../ui/layout";

const Approve = lazy(() => import("../sign-in/approve"));
const Environments = lazy(() => import("../environments/routes"));
const Pools = lazy(() => import("../pools/routes"));
const Routines = lazy(() => import("../routines/routes"));
const Settings = lazy(() => import("../settings/routes"));
const Team = lazy(() => import("../team/routes"));
const Usage = lazy(() => import("../usage/routes"));

export const Routes = () => (
  <Switch>
    <Route path="/" component={NewTask} />
    <Route path="/sessions" component={SessionList} />
    <Route path="/sessions/:id/:pane?">
      {({ id, pane }) => <SessionPage key={id} id={id} pane={pane} />}
    </Route>
    <Route path="/environments/*?" component={Environments} />
    <Route path="/pools/*?" component={Pools} />
    <Route path="/routines/*?" component={Routines} />
    <Route path="/settings/*?" component={Settings} />
    <Route path="/team/*?" component={Team} />
    <Route path="/usage/*?" component={Usage} />
    <Route path="/login/:digest">{({ digest }) => <Approve digest={digest} />}</Route>
    <Route>
      <Page title="Page not found">
        <Empty>
          Go to <Link href="/sessions">your sessions</Link>.
        </Empty>
      </Page>
    </Route>
  </Switch>
);
