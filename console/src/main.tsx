// The entry point. The shared styles come first, so that a feature's own can override them.
import "./styles/theme.css";
import "./styles/base.css";
import "./styles/controls.css";
import "./styles/layout.css";
import "./styles/overlays.css";
import { CSPProvider } from "@base-ui/react/csp-provider";
import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { queryClient } from "./api/queries";
import { EnterPreview } from "./session/preview/enter";
import { tryOtherName, wantedPreview } from "./session/preview/ticket";
import { Shell } from "./shell/shell";
import { SignedIn } from "./sign-in/signed-in";
import { ConfirmDialog } from "./ui/confirm";
import { Toasts } from "./ui/toast";

const root = document.body.appendChild(
  Object.assign(document.createElement("div"), { id: "root" }),
);
const page = (
  <QueryClientProvider client={queryClient}>
    <CSPProvider disableStyleElements>
      <SignedIn>{wantedPreview ? <EnterPreview /> : <Shell />}</SignedIn>
      <ConfirmDialog />
      <Toasts />
    </CSPProvider>
  </QueryClientProvider>
);
if (!tryOtherName()) createRoot(root).render(page);
