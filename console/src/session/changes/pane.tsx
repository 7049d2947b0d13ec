import type { SessionProps } from "../props";

export default function Changes({ session }: SessionProps) {
  return session.title;
}
