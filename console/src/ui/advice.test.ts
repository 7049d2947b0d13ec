import { expect, test } from "vitest";
import { withoutCommands } from "./advice";

test.each([
  [
    "the model API refused the key (401). Store a valid one with: berth model connect",
    "the model API refused the key (401). Store a valid one in Settings",
    "/settings#model",
  ],
  [
    "the claude agent needs a model key. Store one with `berth model connect`, or run commands with `--agent shell`",
    "the claude agent needs a model key. Store one in Settings, or choose the shell agent",
    "/settings#model",
  ],
  [
    "the host answered 404. If the repository is private, store a token: berth git connect a.test",
    "the host answered 404. If the repository is private, store a token in Settings",
    "/settings#git",
  ],
  [
    "cannot push x. Store a token with write access: `berth git connect HOST`. git said:\ndenied",
    "cannot push x. Store a token with write access in Settings. git said:\ndenied",
    "/settings#git",
  ],
  [
    "A process was killed. To raise it for new sessions: berth env update 'my env' --memory SIZE",
    "A process was killed. To raise it for new sessions, go to the environment's page",
    "/environments/my%20env#general",
  ],
  [
    "Its environment web is archived, so its runs fail. Move it with: berth routine update 'é.1' -e OTHER",
    "Its environment web is archived, so its runs fail. Move it on the routine's page",
    "/routines/%C3%A9.1#settings",
  ],
  [
    "the routine is paused: 5 runs failed. Its owner can run: berth routine resume trig_1",
    "the routine is paused: 5 runs failed. Its owner can do that on the routine's page",
    "/routines/trig_1",
  ],
  [
    "a member's own environment cannot have 8 CPUs (the maximum is 2). See the ceilings with: berth team show",
    "a member's own environment cannot have 8 CPUs (the maximum is 2)",
    undefined,
  ],
  [
    "the connector a is signed out, because it expired. Sign in again with: berth connector login a",
    "the connector a is signed out, because it expired. Sign in again in Settings",
    "/settings#connectors",
  ],
  [
    "an environment named web exists already. Change it with: berth env update web",
    "an environment named web exists already. Choose another name",
    undefined,
  ],
])("%s", (original, message, href) => {
  const reworded = withoutCommands(original);
  expect([reworded.message, reworded.place?.href]).toEqual([message, href]);
});

test("advice that only a terminal or the operator can follow stays", () => {
  for (const message of [
    "there is no kernel for virtual machines. Fetch one with: berth image kernel",
    "The operator can raise --layer-limit",
    "cannot write to base directory /x. Choose another with --base-dir",
  ]) {
    expect(withoutCommands(message)).toEqual({ message });
  }
});
