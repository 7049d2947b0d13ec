import { Lock } from "lucide-react";
import { Route, Switch } from "wouter";
import { Empty, Page } from "../ui/layout";
import { useCurrentUser } from "../user";
import { PoolList } from "./list";
import { PoolPage } from "./page";

export default function Pools() {
  if (useCurrentUser().role !== "owner") {
    return (
      <Page title="Pools">
        <Empty icon={Lock}>Only owners manage pools. You can choose one in an environment.</Empty>
      </Page>
    );
  }
  return (
    <Switch>
      <Route path="/pools/:id">{({ id }) => <PoolPage key={id} id={id} />}</Route>
      <Route component={PoolList} />
    </Switch>
  );
}
