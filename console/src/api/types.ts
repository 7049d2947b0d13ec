// Short names for the generated types in schema.d.ts.
import type { components } from "./schema";

export type Schemas = components["schemas"];

export type Connections = Schemas["Connections"];
export type Environment = Schemas["Environment"];
export type ErrorCode = Schemas["ErrorCode"];
export type Routine = Schemas["Routine"];
export type Session = Schemas["Session"];
export type StoredEvent = Schemas["StoredEvent"];
export type Token = Schemas["Token"];
export type User = Schemas["User"];

/** The settings that a PATCH changes in a `T`. `null` removes a variable. */
export type Changes<T> = {
  [Key in keyof T]?: Key extends "variables"
    ? Record<string, string | null>
    : NonNullable<T[Key]> extends unknown[]
      ? T[Key]
      : Changes<T[Key]>;
};
