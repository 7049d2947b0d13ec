import { OnDemand } from "../ui/layout";
import { Routes } from "./routes";

export const Shell = () => (
  <main id="main" tabIndex={-1} style={{ height: "100%" }}>
    <OnDemand>
      <Routes />
    </OnDemand>
  </main>
);
