// A stream into a session's sandbox, over a WebSocket of its own.
import { ApiError, api, CONSOLE_KEY, hasCode } from "./client";
import type { Schemas } from "./types";

export type StreamRequest = Schemas["StreamRequest"];

export interface StreamOptions {
  /** Gets each chunk that the sandbox sends. */
  onData: (bytes: Uint8Array) => void;
  /** Gets a sentence while the session wakes or starts. */
  onWait?: (message: string) => void;
  /** With `false`, a session that has no sandbox gives the error `session_not_running`. */
  wake?: boolean;
  /** Aborting cuts the stream. */
  signal?: AbortSignal;
}

export interface Stream {
  send(bytes: Uint8Array): void;
  /** Says that nothing more will be sent. The sandbox can still send. */
  end(): void;
  /** Cuts the stream. */
  close(): void;
  /** Resolves at the sandbox's clean end, and rejects with an `ApiError` if the stream is cut. */
  ended: Promise<void>;
}

/** Well below the server's limit on one message. */
const CHUNK_BYTES = 64 << 10;

const LOST = "The connection to the session was lost.";

/** A page cannot see why a WebSocket was refused, so it asks again with a plain request. */
async function explainRefusal(id: string): Promise<unknown> {
  const error = await api.getRaw("/v1/sessions/{id}/stream", { path: { id } }).catch((e) => e);
  if (error instanceof ApiError && !hasCode(error, "upgrade_required")) return error;
  const message =
    "The browser cannot open a WebSocket to the server. Any proxy in front of berth must pass " +
    "WebSockets, and the server's --public-url must be this page's address.";
  return new ApiError(message, "upgrade_required");
}

/** Resolves once the sandbox has accepted the request, and rejects with an `ApiError` if not. */
export function openStream(
  id: string,
  request: StreamRequest,
  { onData, onWait, wake = true, signal }: StreamOptions,
): Promise<Stream> {
  const url = new URL(`/v1/sessions/${encodeURIComponent(id)}/stream?wake=${wake}`, location.href);
  url.protocol = location.protocol === "https:" ? "wss:" : "ws:";
  // A WebSocket takes no headers, so the console's key goes as a subprotocol.
  const socket = new WebSocket(url, ["berth", `key.${localStorage.getItem(CONSOLE_KEY) ?? ""}`]);
  socket.binaryType = "arraybuffer";

  return new Promise((opened, refused) => {
    let finish = () => {};
    let cut: (error: unknown) => void = () => {};
    const ended = new Promise<void>((resolve, reject) => {
      finish = resolve;
      cut = reject;
    });
    // A caller that never got the stream cannot have handled this.
    ended.catch(() => {});
    const fail = (error: unknown) => {
      refused(error);
      cut(error);
      socket.onclose = socket.onmessage = null;
      signal?.removeEventListener("abort", close);
      socket.close();
    };
    const close = () => fail(new ApiError("The stream was closed.", "cancelled"));
    const stream: Stream = {
      send(bytes) {
        for (let at = 0; at < bytes.length; at += CHUNK_BYTES) {
          if (socket.readyState === WebSocket.OPEN) socket.send(bytes.slice(at, at + CHUNK_BYTES));
        }
      },
      end: () => socket.send(JSON.stringify({ type: "end" })),
      close,
      ended,
    };

    let hasConnected = false;
    socket.onopen = () => {
      hasConnected = true;
      socket.send(JSON.stringify(request));
    };
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return onData(new Uint8Array(data));
      const message: Schemas["StreamMessage"] = JSON.parse(data);
      if (message.type === "waiting") onWait?.(message.message);
      else if (message.type === "open") opened(stream);
      else if (message.type === "end") finish();
      else if (message.type === "error") {
        const { message: text, code } = message.error;
        fail(new ApiError(text.charAt(0).toUpperCase() + text.slice(1), code));
      }
    };
    socket.onclose = async () =>
      fail(hasConnected ? new ApiError(LOST, "stream_cut") : await explainRefusal(id));
    if (signal?.aborted) close();
    else signal?.addEventListener("abort", close);
  });
}
