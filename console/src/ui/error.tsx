// Showing a failure: what happened, its code, and a button for its remedy.
import { CircleAlert } from "lucide-react";
import { Component, type ReactNode } from "react";
import { Link } from "wouter";
import { ApiError } from "../api/client";
import type { ErrorCode } from "../api/types";
import { remedyFor } from "./remedies";

/** A failure's code, shown beside its message so that it can be looked up in the manual. */
export function Code({ code }: { code?: ErrorCode | null }) {
  return code && code !== "unknown" ? <code className="error-code">{code}</code> : null;
}

/** The console's own remedy takes the place of the command that the server's message names. */
export function ErrorText({ error }: { error: Error }) {
  const code = error instanceof ApiError ? error.code : undefined;
  const { message, link } = remedyFor(error.message, code);
  return (
    <span className="error-text">
      {message} <Code code={code} />{" "}
      {link && (
        <Link className="button small" href={link.href}>
          {link.title}
        </Link>
      )}
    </span>
  );
}

interface Props {
  error?: Error | null;
  retry?: () => unknown;
  /** Buttons for remedies that only the caller knows. */
  children?: ReactNode;
}

export function ErrorMessage({ error, retry, children }: Props) {
  if (!error) return null;
  return (
    <div className="callout bad" role="alert">
      <CircleAlert aria-hidden />
      <ErrorText error={error} />
      {children}
      {retry && (
        <button type="button" className="button small" onClick={() => retry()}>
          Try again
        </button>
      )}
    </div>
  );
}

/** Keeps a failure to render, or to load a part of the console, from emptying the whole page. */
export class ErrorBoundary extends Component<{ children: ReactNode }, { hasFailed?: boolean }> {
  state = { hasFailed: false };

  static getDerivedStateFromError = () => ({ hasFailed: true });

  render() {
    if (!this.state.hasFailed) return this.props.children;
    const message = "This part could not be shown. berth may have been updated or restarted.";
    return (
      <div className="page-body">
        <ErrorMessage error={new Error(message)} retry={() => location.reload()} />
      </div>
    );
  }
}
