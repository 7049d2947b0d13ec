// A session's shells: listing, starting and ending them, and keeping a terminal joined to one.
import type { Terminal } from "@xterm/xterm";
import { ApiError, hasCode } from "../../api/client";
import { openStream, type Stream, type StreamOptions, type StreamRequest } from "../../api/stream";
import type { ErrorCode } from "../../api/types";
import {
  ACKNOWLEDGE_BYTES,
  consumedFrame,
  type Frame,
  FrameReader,
  inputFrames,
  resizeFrame,
} from "./frames";
import { HeldKeys } from "./held-keys";

export interface Shell {
  number: number;
  /** Tells this shell from an earlier one with the same number. */
  key: number;
  command?: string;
}

/** Far more than the list of shells takes. A sandbox could send any amount. */
const MAX_REPLY_LENGTH = 1 << 20;

async function ask(id: string, request: StreamRequest): Promise<string> {
  const [decoder, flooded] = [new TextDecoder(), new AbortController()];
  let reply = "";
  const onData = (bytes: Uint8Array) => {
    reply += decoder.decode(bytes, { stream: true });
    if (reply.length > MAX_REPLY_LENGTH) flooded.abort();
  };
  const stream = await openStream(id, request, { onData, wake: false, signal: flooded.signal });
  await stream.ended.finally(stream.close);
  return reply;
}

/** This never wakes the session. One without a sandbox has no shells. */
export async function listShells(id: string): Promise<Shell[]> {
  try {
    const shells: Shell[] = JSON.parse(await ask(id, { kind: "shells" }));
    return shells.map(({ number, key, command }) => ({
      number: Number(number),
      key: Number(key),
      command: String(command),
    }));
  } catch (error) {
    if (hasCode(error, "session_not_running")) return [];
    throw error;
  }
}

export const endShell = (id: string, number: number) => ask(id, { kind: "end_shell", number });

export type Status =
  | { kind: "waiting"; message: string }
  | { kind: "joined"; shell: Shell }
  | { kind: "exited"; status: number }
  | { kind: "failed"; error: Error };

/** After these, the shell may still be there. */
const PASSING: ErrorCode[] = [
  "stream_cut",
  "tunnel_unavailable",
  "server_unreachable",
  "server_stopping",
  "unexpected_response",
  "internal_error",
  "upgrade_required",
];

const MAX_DELAY_MS = 3000;

/** Keeps a terminal joined to one shell, over as many connections as it takes. */
export class Link {
  private stream?: Stream;
  /** How much of the shell's output has arrived. Unknown while a drawing is incomplete. */
  private position?: number;
  private acknowledged = 0;
  private hasJoined = false;
  private exitStatus?: number;
  private held = new HeldKeys();

  /** Without a `shell` it starts one, and only that may wake the session. */
  constructor(
    private readonly id: string,
    private shell: Shell | undefined,
    private readonly terminal: Terminal,
    private readonly report: (status: Status) => void,
    private readonly signal: AbortSignal,
  ) {
    const type = (keys: Uint8Array) => this.send(this.held.press(keys, Date.now()));
    terminal.onData((text) => type(new TextEncoder().encode(text)));
    terminal.onBinary((text) => type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
    terminal.onResize(({ cols, rows }) => this.stream?.send(resizeFrame(cols, rows)));
  }

  private send(keys: Uint8Array[]) {
    keys.flatMap((some) => inputFrames(some)).forEach((frame) => this.stream?.send(frame));
  }

  async run() {
    for (let delay = 100; !this.signal.aborted; delay = Math.min(2 * delay, MAX_DELAY_MS)) {
      try {
        return this.report({ kind: "exited", status: await this.connect(() => (delay = 100)) });
      } catch (error) {
        if (this.signal.aborted) return;
        if (!this.hasJoined || !(error instanceof ApiError) || !PASSING.includes(error.code)) {
          return this.report({ kind: "failed", error: error as Error });
        }
      }
      this.report({ kind: "waiting", message: "The connection was lost. Reconnecting…" });
      await new Promise((resolve) => setTimeout(resolve, delay));
    }
  }

  /** Resolves to the shell's exit status. */
  private async connect(onOpen: () => void): Promise<number> {
    const { terminal, shell, position } = this;
    const reader = new FrameReader();
    const options: StreamOptions = {
      signal: this.signal,
      wake: !shell,
      onWait: (message) => this.report({ kind: "waiting", message }),
      onData: (bytes) => {
        try {
          reader.push(bytes).forEach((frame) => this.receive(frame));
        } catch {
          this.stream?.close();
        }
      },
    };
    const choice = shell ? { resume: { number: shell.number, key: shell.key, position } } : "new";
    const size = { columns: terminal.cols, rows: terminal.rows };
    const stream = await openStream(this.id, { kind: "shell", shell: choice, size }, options);
    this.stream = stream;
    onOpen();
    // The size may have changed while the connection was made.
    stream.send(resizeFrame(terminal.cols, terminal.rows));
    this.send(this.held.connect(Date.now()));
    await stream.ended.finally(() => {
      this.held.disconnect(Date.now());
      this.stream = undefined;
      stream.close();
    });
    if (this.exitStatus === undefined) throw new ApiError("The shell broke off.", "stream_cut");
    return this.exitStatus;
  }

  private receive(frame: Frame) {
    switch (frame.kind) {
      case "joined":
        this.hasJoined = true;
        this.shell = { number: frame.number, key: frame.key };
        return this.report({ kind: "joined", shell: this.shell });
      case "screen":
        // A drawing has the history too, so the terminal starts afresh.
        if (this.position !== undefined) this.terminal.write("\x1bc");
        this.position = undefined;
        return this.terminal.write(frame.bytes);
      case "position":
        this.position = this.acknowledged = frame.position;
        return this.stream?.send(consumedFrame(frame.position));
      case "output": {
        const position = (this.position = (this.position ?? 0) + frame.bytes.length);
        // A WebSocket cannot slow its sender down, so the shell goes by what has been shown.
        return this.terminal.write(frame.bytes, () => {
          if (position - this.acknowledged < ACKNOWLEDGE_BYTES) return;
          this.acknowledged = position;
          this.stream?.send(consumedFrame(position));
        });
      }
      case "exit":
        this.exitStatus = frame.status;
    }
  }
}
