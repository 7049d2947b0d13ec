// The rows of a file apart from its code: the header, the gaps, and what stands in for the code.
import {
  ArrowDownFromLine,
  ArrowUpFromLine,
  ChevronDown,
  ChevronRight,
  FoldVertical,
  UnfoldVertical,
} from "lucide-react";
import { memo } from "react";
import { size } from "../../format";
import { Button } from "../../ui/button";
import { CopyButton } from "../../ui/copy";
import { count, describeMode, type File, reveal } from "./files";
import type { Range } from "./lines";
import type { GapRow } from "./rows";
import { useReview } from "./use-review";

/** How many more lines one click shows. */
const STEP = 20;

export const WHOLE_FILE: Range = [1, Infinity];

export const Counts = ({ additions, deletions }: { additions: number; deletions: number }) => (
  <span className="review-counts">
    {additions > 0 && <span className="added">+{additions.toLocaleString("en")}</span>}
    {deletions > 0 && <span className="removed">−{deletions.toLocaleString("en")}</span>}
  </span>
);

/** When there is no room, the folder is shortened before the name. */
function Path({ path }: { path: string }) {
  const split = path.lastIndexOf("/") + 1;
  return (
    <>
      <span className="truncate folder">{reveal(path.slice(0, split))}</span>
      <span className="truncate name">{reveal(path.slice(split))}</span>
    </>
  );
}

const STATUS_NOTES = { added: "New", deleted: "Deleted", renamed: "", modified: "" };

export const Header = memo(function Header({ file, isOpen }: { file: File; isOpen: boolean }) {
  const review = useReview();
  const path = reveal(file.path);
  const from = file.status === "renamed" && reveal(file.old!.path);
  const notes = [STATUS_NOTES[file.status], from && `Renamed from ${from}`, describeMode(file)];
  const note = notes.filter(Boolean).join(" · ");
  const isExpanded = review.isExpanded(file);
  return (
    <div className="review-header">
      <h2>
        <button
          type="button"
          data-stop=""
          title={path}
          aria-label={path}
          aria-expanded={isOpen}
          onClick={() => review.setOpen([file], !isOpen)}
        >
          {isOpen ? <ChevronDown aria-hidden /> : <ChevronRight aria-hidden />}
          <Path path={file.path} />
        </button>
      </h2>
      <span className="review-header-note truncate" title={note}>
        {note}
      </span>
      <Counts {...file} />
      <span className="review-header-tools">
        <CopyButton text={file.path} label={`the path ${path}`} />
        {file.hasMoreLines && (
          <Button
            kind="ghost"
            small
            icon={isExpanded ? FoldVertical : UnfoldVertical}
            label={isExpanded ? `Show only the changes in ${path}` : `Show all of ${path}`}
            onClick={() => (isExpanded ? review.contract(file) : review.expand(file, WHOLE_FILE))}
          />
        )}
      </span>
      <label className="review-viewed">
        <input
          type="checkbox"
          aria-label={`Viewed ${path}`}
          checked={review.isViewed(file)}
          onChange={(event) => review.setViewed(file, event.target.checked)}
        />
        <span>Viewed</span>
      </label>
    </div>
  );
});

export const Gap = memo(function Gap({ row: { file, header, hidden } }: { row: GapRow }) {
  const review = useReview();
  const [start, end] = hidden ?? [1, 0];
  const length = end - start + 1;
  const button = (icon: typeof UnfoldVertical, label: string, range: Range) => (
    <Button
      kind="ghost"
      small
      {...{ icon, label }}
      data-stop=""
      onClick={() => review.expand(file, range)}
    />
  );
  return (
    <div className="review-gap">
      <span className="review-gap-buttons">
        {length > STEP &&
          start > 1 &&
          button(ArrowDownFromLine, `Show the next ${STEP} lines`, [start, start + STEP - 1])}
        {length > STEP &&
          header &&
          button(ArrowUpFromLine, `Show the previous ${STEP} lines`, [end - STEP + 1, end])}
        {hidden && button(UnfoldVertical, `Show ${count(length, "hidden line")}`, hidden)}
      </span>
      <code className="truncate">{header ? reveal(header) : count(length, "more line")}</code>
    </div>
  );
});

export const bytes = (number: number) => (number < 1024 ? count(number, "byte") : size(number));

function explain(file: File): string {
  const sizes = [file.old, file.new].flatMap((side) => (side ? bytes(side.bytes) : [])).join(" → ");
  if (file.format === "binary") return `Binary file, ${sizes}.`;
  if (file.format === "too_large") return `Too large to show here (${sizes}). The patch has it.`;
  if (file.old && file.new) return "The content has not changed.";
  return "The file is empty.";
}

export function Summary({ file }: { file: File }) {
  const review = useReview();
  return (
    <p className="review-summary">
      {file.foldedBecause ?? explain(file)}
      {file.foldedBecause && (
        <Button small data-stop="" onClick={() => review.unfold(file)}>
          Show {count(file.additions + file.deletions, "changed line")}
        </Button>
      )}
    </p>
  );
}
