// Putting a failure by the field that it is about.
import { hasCode } from "../api/client";
import type { ErrorCode } from "../api/types";
import { FieldError } from "./form";

/** For `catch`: shows a refusal with this code by `field`, in other words if they are given. */
export const atField = (field: string, code: ErrorCode, message?: string) => (error: unknown) => {
  throw hasCode(error, code) ? new FieldError(field, message ?? error.message) : error;
};

/** Runs a parser, and shows its error by `field`. */
export function parseField<T>(field: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw new FieldError(field, (error as Error).message);
  }
}
