// Running something that the user asked for, once.
import { useRef, useState } from "react";

interface State {
  isBusy?: boolean;
  isDone?: boolean;
  error?: Error;
}

/** Tracks an asynchronous action, and ignores a second start while it is running. */
export function useAction() {
  const [state, setState] = useState<State>({});
  const isRunning = useRef(false);
  const run = async (perform: () => unknown) => {
    if (isRunning.current) return;
    isRunning.current = true;
    setState({ isBusy: true });
    try {
      await perform();
      setState({ isDone: true });
    } catch (error) {
      setState({ error: error as Error });
    } finally {
      isRunning.current = false;
    }
  };
  return { ...state, run, clear: () => setState(({ isBusy }) => ({ isBusy })) };
}
