// The tree of changed files, with its filter.
import { useVirtualizer } from "@tanstack/react-virtual";
import {
  Check,
  ChevronDown,
  ChevronRight,
  SquareArrowRight,
  SquareDot,
  SquareMinus,
  SquarePlus,
} from "lucide-react";
import { type KeyboardEvent, type Ref, useEffect, useId, useMemo, useRef, useState } from "react";
import { Counts } from "./file-rows";
import { type File, matcher, reveal } from "./files";
import { type Node, treeOf } from "./tree";
import type { ReviewState } from "./use-review";

const ROW_HEIGHT = 28;
const NONE = new Set<string>();

const ICONS = {
  added: SquarePlus,
  deleted: SquareMinus,
  renamed: SquareArrowRight,
  modified: SquareDot,
};

interface Props {
  state: ReviewState;
  /** The path of the file that is in view. */
  current?: string;
  filterRef: Ref<HTMLInputElement>;
  onChoose: (file: File) => void;
  onEscape: () => void;
}

export function FileTree({ state, current, filterRef, onChoose, onEscape }: Props) {
  const { changes, filter, setFilter, actions } = state;
  const id = useId();
  const element = useRef<HTMLDivElement>(null);
  const [closedByUser, setClosed] = useState(NONE);
  const closed = filter ? NONE : closedByUser;
  const nodes = useMemo(
    () => treeOf(changes.files.filter(matcher(filter)), closed),
    [changes.files, filter, closed],
  );
  const [moved, setMoved] = useState<{ path: string; from?: string }>();
  const activePath = moved && moved.from === current ? moved.path : current;
  const active = useMemo(() => {
    const found = nodes.findIndex((node) => node.path === activePath);
    return found >= 0 ? found : nodes.findIndex((node) => node.file || !filter);
  }, [nodes, activePath, filter]);
  const virtualizer = useVirtualizer({
    count: nodes.length,
    getScrollElement: () => element.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 10,
  });
  useEffect(() => {
    if (active >= 0) virtualizer.scrollToIndex(active);
  }, [active, virtualizer]);
  const items = virtualizer.getVirtualItems();

  const moveTo = (node?: Node) => node && setMoved({ path: node.path, from: current });
  const choose = (node: Node) => {
    moveTo(node);
    if (node.file) onChoose(node.file);
    else if (closed.has(node.path))
      setClosed(new Set([...closed].filter((it) => it !== node.path)));
    else if (!filter) setClosed(new Set(closed).add(node.path));
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const node = nodes[active];
    const isOpenFolder = node && !node.file && !closed.has(node.path);
    const parent = () => nodes.slice(0, active).findLast((it) => it.depth < node!.depth);
    const inTree = event.target === element.current && {
      Home: () => moveTo(nodes[0]),
      End: () => moveTo(nodes.at(-1)),
      ArrowLeft: () => (isOpenFolder ? choose(node) : node && moveTo(parent())),
      ArrowRight: () => (isOpenFolder ? moveTo(nodes[active + 1]) : node && choose(node)),
    };
    const keys: Record<string, (() => unknown) | undefined> = {
      ArrowDown: () => moveTo(nodes[active + 1]),
      ArrowUp: () => moveTo(nodes[active - 1]),
      Enter: () => node && choose(node),
      Escape: () => (filter ? setFilter(null) : onEscape()),
      ...inTree,
    };
    if (!keys[event.key] || event.nativeEvent.isComposing) return;
    event.preventDefault();
    keys[event.key]!();
  };
  const activeId = items.some((item) => item.index === active) ? `${id}-${active}` : undefined;
  return (
    <div className="review-tree" onKeyDown={onKeyDown}>
      <input
        ref={filterRef}
        type="search"
        aria-label="Filter files"
        aria-controls={id}
        aria-activedescendant={activeId}
        placeholder="Filter files"
        autoCapitalize="off"
        spellCheck={false}
        value={filter}
        onChange={(event) => setFilter(event.target.value)}
      />
      {nodes.length === 0 && <p className="muted">No file matches.</p>}
      <div
        ref={element}
        id={id}
        role="tree"
        aria-label="Changed files"
        aria-activedescendant={activeId}
        tabIndex={0}
      >
        <div role="none" style={{ height: virtualizer.getTotalSize() }}>
          {items.map(({ index, start }) => {
            const node = nodes[index]!;
            const { file, path, name, depth } = node;
            const isViewed = !!file && actions.isViewed(file);
            const folder = closed.has(path) ? ChevronRight : ChevronDown;
            const Icon = !file ? folder : isViewed ? Check : ICONS[file.status];
            return (
              <div
                key={path}
                id={`${id}-${index}`}
                role="treeitem"
                aria-level={depth + 1}
                aria-label={[reveal(name), file?.status, isViewed && "viewed"]
                  .filter(Boolean)
                  .join(", ")}
                aria-expanded={file ? undefined : !closed.has(path)}
                aria-selected={index === active}
                title={reveal(path)}
                className={isViewed ? "viewed" : (file?.status ?? "folder")}
                style={{ top: start, paddingLeft: 6 + 12 * Math.min(depth, 8) }}
                onClick={() => choose(node)}
              >
                <Icon aria-hidden />
                <span className="truncate">{reveal(name)}</span>
                {file && <Counts {...file} />}
              </div>
            );
          })}
        </div>
      </div>
    </div>
  );
}
