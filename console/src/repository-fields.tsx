// Fields that offer the user's repositories, and a repository's branches, as they are typed.
import { type ComponentProps, useEffect, useState } from "react";
import { useGet } from "./api/queries";
import { repositoryName } from "./format";
import { parseRepository } from "./repository";
import { TextField } from "./ui/fields";

type Props = ComponentProps<typeof TextField>;

/** A git host limits how often a token may ask, so it is asked only once typing pauses. */
const PAUSE_MS = 300;

function useSettled<T>(value: T): T {
  const [settled, setSettled] = useState(value);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(value), PAUSE_MS);
    return () => clearTimeout(timer);
  }, [value]);
  return settled;
}

/** A name is offered only if it means the same repository as the URL. */
export const spellingOf = (url: string) =>
  url.startsWith("https://github.com/") ? repositoryName(url) : url;

function urlOf(text: string): string {
  try {
    return parseRepository(text);
  } catch {
    return "";
  }
}

export function RepositoryField({ suggestions = [], ...props }: Props) {
  const [isUsed, setUsed] = useState(false);
  // Git hosts search in names, and not in whole paths.
  const search = useSettled(props.value.trim().split("/").at(-1));
  const found = useGet("/v1/repositories", {
    query: { search },
    enabled: isUsed,
    keepPrevious: true,
  });
  const names = found.data?.map((one) => spellingOf(one.url)) ?? [];
  return (
    <TextField
      placeholder="owner/name or a URL"
      {...props}
      suggestions={[...new Set([...suggestions, ...names])]}
      onFocus={() => setUsed(true)}
    />
  );
}

export function BranchField({ repository, ...props }: Props & { repository: string }) {
  const [isUsed, setUsed] = useState(false);
  const query = { repository: useSettled(urlOf(repository)), search: useSettled(props.value) };
  const enabled = isUsed && !!query.repository;
  const found = useGet("/v1/repositories/branches", { query, enabled, keepPrevious: true });
  const names = (enabled && found.data?.map((one) => one.name)) || [];
  return <TextField {...props} suggestions={names} onFocus={() => setUsed(true)} />;
}
