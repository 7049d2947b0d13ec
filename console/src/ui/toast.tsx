// Short messages in a corner, for results that have no place of their own on the page.
import { Toast } from "@base-ui/react/toast";
import { X } from "lucide-react";
import { ErrorText } from "./error";

const manager = Toast.createToastManager();

/** Confirms that something was done. `action` is a button beside the text, such as "Undo". */
export function toast(title: string, action?: { title: string; run: () => Promise<unknown> }) {
  const onClick = () => {
    manager.close(id);
    action?.run().catch(showError);
  };
  const id = manager.add({ title, actionProps: action && { children: action.title, onClick } });
}

export function showError(error: Error) {
  manager.add({ type: "error", description: <ErrorText error={error} />, timeout: 15_000 });
}

function ToastList() {
  return Toast.useToastManager().toasts.map((item) => (
    <Toast.Root key={item.id} toast={item} className="toast" aria-label={item.type ?? "Notice"}>
      <Toast.Title render={<div />} />
      <Toast.Description render={<div />} />
      <Toast.Action className="button small" />
      <Toast.Close
        className="button ghost small icon-only"
        aria-label="Dismiss"
        aria-hidden={false}
      >
        <X aria-hidden />
      </Toast.Close>
    </Toast.Root>
  ));
}

export function Toasts() {
  return (
    <Toast.Provider toastManager={manager}>
      <Toast.Portal>
        <Toast.Viewport className="toasts">
          <ToastList />
        </Toast.Viewport>
      </Toast.Portal>
    </Toast.Provider>
  );
}
