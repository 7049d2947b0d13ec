// The frames on a shell's stream. protocol/src/tunnel/exec.rs defines them.

const KINDS = {
  input: 0,
  output: 1,
  resize: 4,
  exit: 6,
  consumed: 7,
  joined: 8,
  screen: 9,
  position: 10,
};
const HEADER_BYTES = 5;
const MAX_PAYLOAD_BYTES = 64 * 1024;

/** The shell stops sending unless it is told at least this often how much has been shown. */
export const ACKNOWLEDGE_BYTES = 32 * 1024;

export type Frame =
  | { kind: "output" | "screen"; bytes: Uint8Array }
  | { kind: "exit"; status: number }
  | { kind: "joined"; number: number; key: number }
  | { kind: "position"; position: number };

function encode(kind: number, length: number, fill: (payload: DataView) => void = () => {}) {
  const frame = new Uint8Array(HEADER_BYTES + length);
  frame[0] = kind;
  new DataView(frame.buffer).setUint32(1, length);
  fill(new DataView(frame.buffer, HEADER_BYTES));
  return frame;
}

/** A long paste takes several frames. */
export function inputFrames(keys: Uint8Array) {
  return Array.from({ length: Math.ceil(keys.length / MAX_PAYLOAD_BYTES) }, (_, index) => {
    const part = keys.subarray(index * MAX_PAYLOAD_BYTES, (index + 1) * MAX_PAYLOAD_BYTES);
    const frame = encode(KINDS.input, part.length);
    frame.set(part, HEADER_BYTES);
    return frame;
  });
}

export const resizeFrame = (columns: number, rows: number) =>
  encode(KINDS.resize, 4, (payload) => {
    payload.setUint16(0, columns);
    payload.setUint16(2, rows);
  });

export const consumedFrame = (position: number) =>
  encode(KINDS.consumed, 8, (payload) => payload.setBigUint64(0, BigInt(position)));

function decode(kind: number, bytes: Uint8Array): Frame {
  const payload = new DataView(bytes.slice(0, 8).buffer);
  switch (kind) {
    case KINDS.output:
      return { kind: "output", bytes };
    case KINDS.screen:
      return { kind: "screen", bytes };
    case KINDS.exit:
      return { kind: "exit", status: payload.getUint8(0) };
    case KINDS.joined:
      return { kind: "joined", number: payload.getUint32(0), key: payload.getUint32(4) };
    case KINDS.position:
      return { kind: "position", position: Number(payload.getBigUint64(0)) };
    default:
      throw new RangeError("The shell sent an unknown frame.");
  }
}

/** Finds the frames in a stream that can be split anywhere. It throws on a malformed one. */
export class FrameReader {
  private rest = new Uint8Array();

  push(chunk: Uint8Array): Frame[] {
    let bytes = new Uint8Array(this.rest.length + chunk.length);
    bytes.set(this.rest);
    bytes.set(chunk, this.rest.length);
    const frames = [];
    while (bytes.length >= HEADER_BYTES) {
      const length = new DataView(bytes.buffer, bytes.byteOffset).getUint32(1);
      if (length > MAX_PAYLOAD_BYTES) throw new RangeError("The shell sent too large a frame.");
      if (bytes.length < HEADER_BYTES + length) break;
      frames.push(decode(bytes[0]!, bytes.subarray(HEADER_BYTES, HEADER_BYTES + length)));
      bytes = bytes.subarray(HEADER_BYTES + length);
    }
    this.rest = bytes;
    return frames;
  }
}
