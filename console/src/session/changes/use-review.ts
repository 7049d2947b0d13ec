// The state of a review: what is shown, folded and viewed, and the unsent comments.
import { createContext, use, useEffect, useMemo, useRef } from "react";
import { hasModel } from "../../agent-traits";
import { queryClient } from "../../api/queries";
import { useStored } from "../../storage";
import { showError } from "../../ui/toast";
import type { SessionProps } from "../props";
import { anchorTo, type Comment, fileOf, hashesOf, objectOf, place, sideOf } from "./anchor";
import { type File, matcher } from "./files";
import { type Line, linesOf, type Range, type Side } from "./lines";
import { layOut } from "./rows";
import { textQuery, useChanges, useTexts } from "./use-changes";

/** Kept while the pane is out of view, but not after a reload. */
const IN_MEMORY = { isSecret: true };

/** The texts of the comments are stored apart, so that typing renders only the box and the bar. */
export const useCommentTexts = (id: string) =>
  useStored<Record<string, string>>(`review texts ${id}`, {});

export const without = <T>(record: Record<string, T>, keys: string[]) => {
  const kept = Object.entries(record).filter(([key]) => !keys.includes(key));
  return kept.length > 0 ? Object.fromEntries(kept) : null;
};

/** A choice about a file lapses when the file changes. */
const stamp = (file: File) => `${file.version} ${file.path}`;

export function useReviewState(props: SessionProps, isSplit: boolean) {
  const { session, isMine } = props;
  const id = session.session_id;
  const [comments, setComments] = useStored<Comment[]>(`review comments ${id}`, []);
  const [hashes, setHashes] = useStored<Record<string, string>>(`review hashes ${id}`, {});
  const [viewed, setViewed] = useStored<Record<string, true>>(`review viewed ${id}`, {});
  const [filter, setFilter] = useStored(`review filter ${id}`, "", IN_MEMORY);
  const [opened, setOpened] = useStored(`review open ${id}`, new Map<string, boolean>(), IN_MEMORY);
  const [expanded, setExpanded] = useStored(
    `review expanded ${id}`,
    new Map<string, Range[]>(),
    IN_MEMORY,
  );

  const needingText = useMemo(
    () => (files: File[]) => {
      const commented = new Set(comments.map(({ anchor }) => fileOf(anchor, files)));
      const isNeeded = (file: File) => commented.has(file) || !!expanded.get(file.path)?.length;
      return files.filter((file) => isNeeded(file) && file.hasMoreLines);
    },
    [comments, expanded],
  );
  const changes = useChanges(props, needingText);
  const { files, refetch } = changes;
  const texts = useTexts(
    id,
    useMemo(() => needingText(files), [needingText, files]),
  );
  const lines = useMemo(() => (file: File) => linesOf(file, texts.get(file)), [texts]);

  // A comment's file is recorded while it is still as it was, and more fully once its text is here.
  useEffect(() => {
    const recorded: Record<string, string> = {};
    for (const { anchor } of comments) {
      const [object, side, file] = [objectOf(anchor), sideOf(anchor.ranges), fileOf(anchor, files)];
      if (object in recorded) continue;
      const now = file?.[side]?.object === object ? hashesOf(lines(file), side).join() : "";
      recorded[object] = now.length > (hashes[object]?.length ?? 0) ? now : (hashes[object] ?? "");
    }
    const isSame =
      Object.keys(recorded).every((object) => recorded[object] === hashes[object]) &&
      (comments.length > 0 || Object.keys(hashes).length === 0);
    if (!isSame) setHashes(comments.length > 0 ? recorded : null);
  }, [comments, files, lines, hashes, setHashes]);

  // The hashes matter only once a file has changed, and by then they were recorded long ago.
  const latestHashes = useRef(hashes);
  latestHashes.current = hashes;
  const placed = useMemo(() => {
    const recorded = (object: string) => latestHashes.current[object]?.split(",");
    return comments.map((comment) => place(comment, { files, linesOf: lines, hashes: recorded }));
  }, [comments, files, lines]);

  const shown = useMemo(() => {
    const matches = matcher(filter);
    return files.filter((file) => matches(file) || placed.some((it) => it.file === file));
  }, [files, filter, placed]);

  const hasNotices = !!changes.leftOut?.length;
  const rows = useMemo(
    () =>
      layOut({
        files: shown,
        comments: placed,
        isSplit,
        hasNotices,
        isOpen: (file) => opened.get(stamp(file)) ?? !viewed[stamp(file)],
        isUnfolded: (file) => expanded.has(file.path),
        linesOf: lines,
        expanded,
      }),
    [shown, placed, isSplit, hasNotices, opened, viewed, lines, expanded],
  );

  const canComment = isMine && hasModel(session.agent) && session.state !== "archived";
  const actions = useMemo(() => {
    const setOpen = (which: File[], isOpen: boolean) =>
      setOpened((old) => new Map([...old, ...which.map((it) => [stamp(it), isOpen] as const)]));
    const show = (file: File, ranges: Range[]) =>
      setExpanded((old) => new Map(old).set(file.path, [...(old.get(file.path) ?? []), ...ranges]));
    return {
      id,
      isSplit,
      canComment,
      setOpen,
      isViewed: (file: File) => !!viewed[stamp(file)],
      setViewed: (file: File, isViewed: boolean) => {
        const current = new Set(files.map(stamp));
        setViewed((old) => {
          const lapsed = Object.keys(old).filter((it) => !current.has(it) || it === stamp(file));
          return isViewed ? { ...without(old, lapsed), [stamp(file)]: true } : without(old, lapsed);
        });
        setOpen([file], !isViewed);
      },
      unfold: (file: File) => show(file, []),
      isExpanded: (file: File) => !!expanded.get(file.path)?.length,
      /** Shows the unchanged lines with these old numbers. */
      expand: async (file: File, range: Range) => {
        try {
          await queryClient.fetchQuery(textQuery(id, file));
          show(file, [range]);
          setOpen([file], true);
        } catch (error) {
          // The file may have changed again since this diff was made.
          refetch();
          showError(error as Error);
        }
      },
      contract: (file: File) => setExpanded((old) => new Map(old).set(file.path, [])),
      linesOf: lines,
      /** Opens a comment on the lines, or moves the comment `replaced` to them. Returns its id. */
      comment: (file: File, chosen: Line[], column?: Side, replaced?: string) => {
        const anchor = anchorTo(files, file, chosen, column);
        const added = {
          id: replaced ?? crypto.getRandomValues(new BigUint64Array(1)).join(),
          anchor,
        };
        // Removing the comment must not fold a large file again.
        if (file.foldedBecause) show(file, []);
        setComments((old) =>
          replaced ? old.map((it) => (it.id === replaced ? added : it)) : [...old, added],
        );
        return added.id;
      },
      removeComments: (ids: string[]) =>
        setComments((old) => {
          const kept = old.filter((comment) => !ids.includes(comment.id));
          return kept.length > 0 ? kept : null;
        }),
    };
  }, [
    id,
    isSplit,
    canComment,
    files,
    viewed,
    expanded,
    lines,
    refetch,
    setOpened,
    setExpanded,
    setViewed,
    setComments,
  ]);

  return { changes, shown, rows, comments: placed, filter, setFilter, actions };
}

export type ReviewState = ReturnType<typeof useReviewState>;

export const Review = createContext<ReviewState["actions"]>(null as never);
export const useReview = () => use(Review);
