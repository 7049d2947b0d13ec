// An unsent comment.
import { ArrowDownToLine, ArrowUpToLine, Trash2, TriangleAlert } from "lucide-react";
import { type KeyboardEvent, memo, useLayoutEffect, useRef } from "react";
import { Button } from "../../ui/button";
import { confirm } from "../../ui/confirm";
import { covers, type Placed, sideOf } from "./anchor";
import { isNext, isOn } from "./lines";
import { describeLines, pathOf, shorten } from "./message";
import { useCommentTexts, useReview, without } from "./use-review";

const KINDS: Record<string, string> = { "+": "added", "-": "removed" };

export const Quote = ({ comment }: { comment: Placed }) => (
  <pre className="review-quote">
    {shorten(comment.anchor.quote).map((line, index) => (
      <span key={index} className={KINDS[line[0]!]}>
        {line}
      </span>
    ))}
  </pre>
);

interface Props {
  comment: Placed;
  /** Whether the lines above it are its code. Otherwise it quotes the code. */
  isByItsCode: boolean;
  /** Gives the focus back to the diff. */
  onLeave: (id: string) => void;
}

export const CommentBox = memo(function CommentBox({ comment, isByItsCode, onLeave }: Props) {
  const review = useReview();
  const [texts, setTexts] = useCommentTexts(review.id);
  const { id, file, ranges } = comment;
  const text = texts[id] ?? "";
  // React would replace a controlled text area's child at each key, and so restyle the whole diff.
  const area = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => {
    if (area.current!.value !== text) area.current!.value = text;
  }, [text]);
  const where = ranges ? describeLines(ranges) : "code that is gone";

  const remove = async () => {
    const question = { title: "Delete this comment?", body: text, action: "Delete" };
    if (text.trim() && !(await confirm(question))) return;
    onLeave(id);
    review.removeComments([id]);
    setTexts((old) => without(old, [id]));
  };
  const grow = (step: 1 | -1) => {
    const lines = review.linesOf(file!);
    const column = review.isSplit ? sideOf(ranges!) : undefined;
    const covered = lines.filter((line) => covers(ranges, line));
    const edge = covered.at(step > 0 ? -1 : 0)!;
    let at = edge.index + step;
    while (column && lines[at] && !isOn(lines[at]!, column)) at += step;
    const [first, last] = step > 0 ? [covered[0]!.index, at] : [at, covered.at(-1)!.index];
    const run = lines[at] ? lines.slice(first, last + 1) : [];
    if (run.length === 0 || run.slice(1).some((line, index) => !isNext(run[index]!, line))) return;
    const chosen = run.filter((line) => !column || isOn(line, column));
    review.comment(file!, chosen, column, id);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Escape" || event.nativeEvent.isComposing) return;
    event.preventDefault();
    if (text.trim()) onLeave(id);
    else remove();
  };
  const half = review.isSplit && isByItsCode && file?.old && file.new ? sideOf(ranges!) : "";
  return (
    <div className={`review-comment ${half}`}>
      <div className="review-comment-title">
        {ranges ? (
          <span className="truncate">On {where}</span>
        ) : (
          <span className="gone">
            <TriangleAlert aria-hidden />
            <span>This code {file ? "" : `in ${pathOf(comment)} `}has changed or is gone</span>
          </span>
        )}
        {isByItsCode && (
          <>
            <Button
              kind="ghost"
              small
              icon={ArrowUpToLine}
              label="Include the line above"
              onClick={() => grow(-1)}
            />
            <Button
              kind="ghost"
              small
              icon={ArrowDownToLine}
              label="Include the line below"
              onClick={() => grow(1)}
            />
          </>
        )}
        <Button
          kind="ghost"
          small
          icon={Trash2}
          label="Delete this comment"
          onClick={(event) => event.detail < 2 && remove()}
        />
      </div>
      {!isByItsCode && <Quote comment={comment} />}
      <textarea
        data-stop=""
        aria-label={`Your comment on ${pathOf(comment)}, ${where}`}
        placeholder="What should change here?"
        rows={2}
        ref={area}
        onChange={({ target: { value } }) => setTexts((old) => ({ ...old, [id]: value }))}
        onKeyDown={onKeyDown}
      />
    </div>
  );
});
