import type { SessionProps } from "../props";

export function Conversation({ session }: SessionProps) {
  return session.title;
}
