// The scrolling part of a conversation. It follows the end until the user scrolls up, loads more
// near either edge, and keeps what is in view still when rows come and go.
import { ArrowDown } from "lucide-react";
import { Component, createRef, type ReactNode } from "react";
import { Button } from "../../ui/button";
import { ErrorMessage } from "../../ui/error";
import type { History } from "./history";

/** This near to the end, the user is at the end. */
const END_MARGIN = 24;

export interface ScrollerProps {
  history: History;
  isFollowing: boolean;
  setFollowing: (isFollowing: boolean) => void;
}

type Props = ScrollerProps & { children: ReactNode };

interface Snapshot {
  /** The first rows in view, each with its distance from the top of the window. */
  anchors: [key: string, top: number][];
  fromEnd: number;
}

/** It is a class because only a class can measure the page just before React changes it. */
export class Scroller extends Component<Props> {
  private box = createRef<HTMLDivElement>();
  private lastTop = 0;
  /** It changes at once, where the property changes with the next render. */
  private isFollowing = this.props.isFollowing;
  private observer = new ResizeObserver(() => this.settle());

  componentDidMount() {
    const box = this.box.current!;
    [box, box.firstElementChild!].forEach((element) => this.observer.observe(element));
    this.settle();
  }

  componentWillUnmount() {
    this.observer.disconnect();
  }

  getSnapshotBeforeUpdate(before: Props): Snapshot | null {
    const box = this.box.current!;
    if (before.isFollowing !== this.props.isFollowing) this.isFollowing = this.props.isFollowing;
    else this.noticeScrollUp();
    if (this.isFollowing) return null;
    const rows = [...box.querySelectorAll<HTMLElement>("[data-row]")];
    const topOf = (row: Element) => row.getBoundingClientRect().top;
    const edge = topOf(box);
    const below = rows.findIndex((row) => topOf(row) >= edge);
    // The first row may grow upwards, and the last is the only choice if it fills the view.
    const near = below < 0 ? rows.slice(1).slice(-1) : rows.slice(Math.max(below, 1), below + 6);
    return {
      anchors: near.map((row) => [row.dataset.row!, topOf(row)]),
      fromEnd: box.scrollHeight - box.scrollTop,
    };
  }

  componentDidUpdate(before: Props, _: unknown, snapshot: Snapshot | null) {
    const box = this.box.current!;
    if (snapshot) {
      const moved = snapshot.anchors.flatMap(([key, top]) => {
        const row = box.querySelector(`[data-row="${key}"]`);
        return row ? row.getBoundingClientRect().top - top : [];
      })[0];
      const hasGrownUp = this.props.history.events[0] !== before.history.events[0];
      if (moved) box.scrollTop += moved;
      else if (moved === undefined && hasGrownUp)
        box.scrollTop = box.scrollHeight - snapshot.fromEnd;
    }
    this.settle();
  }

  private distanceToEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.box.current!;
    return scrollHeight - scrollTop - clientHeight;
  }

  private follow(isFollowing: boolean) {
    if (isFollowing !== this.isFollowing) this.props.setFollowing((this.isFollowing = isFollowing));
  }

  /** During a flood, an update can come between the user's scroll and its event. */
  private noticeScrollUp() {
    const isUp = this.box.current!.scrollTop < this.lastTop - 1;
    if (isUp && this.distanceToEnd() > END_MARGIN) this.follow(false);
  }

  private settle() {
    const box = this.box.current;
    if (!box) return;
    if (this.isFollowing) box.scrollTop = box.scrollHeight;
    this.lastTop = box.scrollTop;
    this.loadNearEdges();
  }

  private loadNearEdges() {
    const { scrollTop, clientHeight, scrollHeight } = this.box.current!;
    const { history } = this.props;
    if (history.error || clientHeight === 0) return;
    const mayDrop = !this.isFollowing && scrollHeight > 12 * clientHeight;
    if (history.hasLater && this.distanceToEnd() < clientHeight) history.loadLater(mayDrop);
    else if (scrollTop < 1.5 * clientHeight && !history.isFull) history.loadEarlier(mayDrop);
  }

  private onScroll = () => {
    const { scrollTop } = this.box.current!;
    this.noticeScrollUp();
    const isAtEnd = this.distanceToEnd() <= END_MARGIN && !this.props.history.hasLater;
    if (isAtEnd && scrollTop > this.lastTop) this.follow(true);
    // A slow scroll adds up to leaving the end.
    if (!this.isFollowing || scrollTop > this.lastTop) this.lastTop = scrollTop;
    this.loadNearEdges();
  };

  /** What the user unfolds stays where it is, even if that pushes the end out of view. */
  private onClick = ({ target }: { target: EventTarget }) => {
    if (!(target as Element).closest("[data-row] :is([aria-expanded], .output-more)")) return;
    this.follow(false);
    requestAnimationFrame(() => {
      const isAtEnd = this.box.current && this.distanceToEnd() <= END_MARGIN;
      if (isAtEnd && !this.props.history.hasLater) this.follow(true);
    });
  };

  render() {
    const { history, isFollowing, children } = this.props;
    return (
      <div className="talk-view">
        <div
          className="talk-scroller"
          ref={this.box}
          onScroll={this.onScroll}
          onClickCapture={this.onClick}
          tabIndex={0}
          role="group"
          aria-label="Turns"
        >
          <div className="talk-column">
            {history.hasEarlier && (
              <div className="talk-edge">
                <ErrorMessage error={history.error} />
                <Button small kind="ghost" onClick={() => history.loadEarlier(false)}>
                  Show earlier
                </Button>
              </div>
            )}
            {children}
            {history.hasLater && history.error && (
              <ErrorMessage error={history.error} retry={() => history.loadLater(false)} />
            )}
          </div>
        </div>
        {!isFollowing && (
          <Button
            className="talk-to-end"
            icon={ArrowDown}
            label="Go to the latest"
            onClick={() => this.follow(true)}
          />
        )}
      </div>
    );
  }
}
