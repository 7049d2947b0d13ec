// What becomes of keys that are pressed while a terminal has no connection.

/** After a longer break, the shell may be in another state, and old keys could do harm. */
const MAX_BREAK_MS = 3000;
/** Typing that goes on without this pause belongs to what was discarded. */
const PAUSE_MS = 1000;

export class HeldKeys {
  private held: Uint8Array[] | undefined = [];
  private lostAt = Infinity;
  private pressedAt = 0;
  private isDiscarding = false;

  /** Returns what to send now. The rest of a command is never sent without its start. */
  press(keys: Uint8Array, now: number): Uint8Array[] {
    this.isDiscarding &&= now - this.pressedAt < PAUSE_MS;
    this.pressedAt = now;
    if (this.isDiscarding) return [];
    this.held?.push(keys);
    return this.held ? [] : [keys];
  }

  /** Returns what to send now. However long the first connection took, that is everything. */
  connect(now: number): Uint8Array[] {
    const held = this.held ?? [];
    this.held = undefined;
    this.isDiscarding = held.length > 0 && now - this.lostAt > MAX_BREAK_MS;
    return this.isDiscarding ? [] : held;
  }

  disconnect(now: number) {
    this.held = [];
    this.lostAt = now;
  }
}
