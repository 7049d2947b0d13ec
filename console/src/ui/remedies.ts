// What to do in the console about each kind of failure.
import type { ErrorCode } from "../api/types";

interface Remedy {
  /** Replaces the server's message. */
  message?: string;
  link?: { title: string; href: string };
}

export const REMEDIES: Partial<Record<ErrorCode, Remedy>> = {};
