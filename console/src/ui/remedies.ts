// What to do in the console about each kind of failure.
import type { ErrorCode } from "../api/types";
import { type Place, withoutCommands } from "./advice";

interface Remedy {
  /** Replaces the server's message. Only for a code whose messages name no cause of their own. */
  message?: string;
  /** Offered unless the message itself leads somewhere. */
  link?: Place;
}

const MODEL = { link: { title: "Add a model key", href: "/settings#model" } };
const GIT = { link: { title: "Check your git hosts", href: "/settings#git" } };
const USAGE = { link: { title: "See usage", href: "/usage" } };
const NEW_TASK = { link: { title: "New task", href: "/" } };

export const REMEDIES: Partial<Record<ErrorCode, Remedy>> = {
  model_key_missing: MODEL,
  model_unsupported: MODEL,
  model_key_refused: { link: { title: "Replace the model key", href: "/settings#model" } },
  unknown_agent: { link: { title: "See agents", href: "/settings#agents" } },
  agent_install_failed: { link: { title: "See agents", href: "/settings#agents" } },
  forge_forbidden: GIT,
  forge_not_found: GIT,
  forge_unsupported: GIT,
  github_forbidden: GIT,
  github_not_found: GIT,
  image_not_found: { link: { title: "See images", href: "/environments#images" } },
  environment_archived: { link: { title: "See archived", href: "/environments#archived" } },
  daily_cost_limit_reached: USAGE,
  session_not_found: NEW_TASK,
  upload_expired: NEW_TASK,
};

/** A failure's message without terminal commands, and a link to where it is mended. */
export function remedyFor(original: string, code?: ErrorCode | null) {
  const remedy = code ? REMEDIES[code] : undefined;
  const { message, place } = withoutCommands(original);
  return { message: remedy?.message ?? message, link: place ?? remedy?.link };
}
