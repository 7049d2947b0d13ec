// The audit log, newest first. Its filters are in the URL.
import { keepPreviousData, useInfiniteQuery } from "@tanstack/react-query";
import { Download, ScrollText } from "lucide-react";
import { Fragment, memo, useState } from "react";
import { useSearchParams } from "wouter";
import { saveFile } from "../ui/save-file";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { dateTime, lines } from "../format";
import { ActionButton, Button } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { Empty, Loading } from "../ui/layout";
import { Facts } from "../ui/rows";

type Entry = Schemas["AuditEntry"];
type Filter = { search?: string; user?: string; failed?: boolean };

/** How many of the latest entries the server gives at once. */
const PAGE = 100;

async function fetchLines(query: Filter & object, signal?: AbortSignal) {
  return lines(await (await api.getRaw("/v1/audit", { query, signal })).text());
}

async function download(filter: Filter) {
  const parts: string[] = [];
  for (let after: string | undefined; ;) {
    const query = { ...filter, after };
    const page = await fetchLines(query);
    if (page.length === 0) break;
    parts.push(`${page.join("\n")}\n`);
    after = (JSON.parse(page.at(-1)!) as Entry).id;
  }
  saveFile(new Blob(parts), "audit.jsonl");
}

const dayOf = ({ time }: Entry) =>
  new Date(time).toLocaleDateString(undefined, { dateStyle: "full" });

const AuditRow = memo(function AuditRow({ entry }: { entry: Entry }) {
  const { time, user, summary, action, path, via, status, detail } = entry;
  const [isOpen, setOpen] = useState(false);
  // The end of an id tells it from others. The whole of it is in the request below.
  const deed = summary
    .slice(user.length)
    .replace(/\b(session|secret)_\w{24}(\w{8})\b/g, "$1 …\u2060$2");
  return (
    <details
      className={(status ?? 0) >= 400 ? "audit-entry failed" : "audit-entry"}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        <time dateTime={time}>
          {new Date(time).toLocaleTimeString(undefined, { hour: "2-digit", minute: "2-digit" })}
        </time>
        <span>
          <strong>{user}</strong>
          {deed}
        </span>
      </summary>
      {isOpen && (
        <Facts
          facts={{
            Time: dateTime(time),
            Request: <code>{`${action.split(" ")[0]} ${path}`}</code>,
            Status: status ?? "None",
            Token: <code>{via}</code>,
            Detail: !!detail && <pre>{JSON.stringify(detail, null, 2)}</pre>,
          }}
        />
      )}
    </details>
  );
});

function Entries({ filter }: { filter: Filter }) {
  const log = useInfiniteQuery({
    queryKey: ["/v1/audit", filter],
    initialPageParam: undefined as string | undefined,
    queryFn: async ({ pageParam, signal }) => {
      const query = { ...filter, latest: true, before: pageParam };
      return (await fetchLines(query, signal)).map((line): Entry => JSON.parse(line));
    },
    getNextPageParam: (page) => (page.length < PAGE ? undefined : page.at(-1)!.id),
    placeholderData: keepPreviousData,
    // A search may read the whole log, and a refetch reads every page again.
    refetchInterval: ({ state }) =>
      !filter.search && state.data?.pages.length === 1 ? 10_000 : false,
  });
  const entries = log.data?.pages.flat();
  return (
    <div className="audit" aria-busy={log.isPlaceholderData}>
      {entries?.map((entry, index) => (
        <Fragment key={entry.id}>
          {(index === 0 || dayOf(entry) !== dayOf(entries[index - 1]!)) && <h2>{dayOf(entry)}</h2>}
          <AuditRow entry={entry} />
        </Fragment>
      ))}
      <ErrorMessage error={log.error} retry={log.refetch} />
      {log.isPending && <Loading />}
      {entries?.length === 0 && <Empty icon={ScrollText}>No entry matches.</Empty>}
      {log.hasNextPage && (
        <Button
          aria-busy={log.isFetchingNextPage}
          onClick={() => log.isFetchingNextPage || log.fetchNextPage()}
        >
          Show earlier entries
        </Button>
      )}
      {!log.hasNextPage && (log.data?.pages.length ?? 0) > 1 && <Empty>No earlier entries.</Empty>}
    </div>
  );
}

export function Audit() {
  const [parameters, setParameters] = useSearchParams();
  const users = useGet("/v1/users").data ?? [];
  const [search, user] = ["search", "user"].map((name) => parameters.get(name) || undefined);
  const filter = { search, user, failed: parameters.has("failed") };
  const set = (name: string, value: string) => {
    const next = new URLSearchParams(parameters);
    if (value) next.set(name, value);
    else next.delete(name);
    setParameters(next, { replace: true });
  };
  const emails = new Set([...users.map(({ email }) => email), ...(user ? [user] : [])]);
  return (
    <>
      <div className="audit-filters">
        <input
          type="search"
          aria-label="Search the log"
          placeholder="Search names, actions and token ids"
          defaultValue={search}
          onChange={(event) => set("search", event.target.value)}
        />
        <select
          className="select"
          aria-label="User"
          value={user ?? ""}
          onChange={(event) => set("user", event.target.value)}
        >
          <option value="">Everyone</option>
          {[...emails].map((email) => (
            <option key={email}>{email}</option>
          ))}
        </select>
        <Button
          aria-pressed={filter.failed}
          onClick={() => set("failed", filter.failed ? "" : "1")}
        >
          Only refused
        </Button>
        <ActionButton icon={Download} label="Download as JSON lines" run={() => download(filter)} />
      </div>
      <Entries filter={filter} />
    </>
  );
}
