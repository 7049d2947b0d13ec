import { Page } from "../ui/layout";

export default function Routes() {
  return <Page title="Usage" />;
}
