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
import { Shell } from "./shell/shell";
import { SignedIn } from "./sign-in/signed-in";
import { ConfirmDialog } from "./ui/confirm";
import { Toasts } from "./ui/toast";

const root = document.body.appendChild(
  Object.assign(document.createElement("div"), { id: "root" }),
);
createRoot(root).render(
  <QueryClientProvider client={queryClient}>
    <CSPProvider disableStyleElements>
      <SignedIn>
        <Shell />
      </SignedIn>
      <ConfirmDialog />
      <Toasts />
    </CSPProvider>
  </QueryClientProvider>,
);
