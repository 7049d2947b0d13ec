import "./routines.css";
import { Route, Switch } from "wouter";
import { NewRoutine } from "./form";
import { RoutineList } from "./list";
import { RoutinePage } from "./page";

export default function Routines() {
  return (
    <Switch>
      <Route path="/routines/new" component={NewRoutine} />
      <Route path="/routines/:id">{({ id }) => <RoutinePage key={id} id={id} />}</Route>
      <Route component={RoutineList} />
    </Switch>
  );
}
