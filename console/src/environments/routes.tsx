import "./environments.css";
import { Route, Switch } from "wouter";
import { EnvironmentList } from "./list";
import { EnvironmentPage } from "./page";

export default function Environments() {
  return (
    <Switch>
      <Route path="/environments/:id">{({ id }) => <EnvironmentPage key={id} id={id} />}</Route>
      <Route component={EnvironmentList} />
    </Switch>
  );
}
