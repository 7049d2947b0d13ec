// Turns the terminal commands and flags in the server's messages into places in the console. The
// cause is never touched, and neither is advice that only a terminal can follow.

export interface Place {
  title: string;
  href: string;
}

/** A name as the server quotes it for a shell. `NAME` and `OTHER` stand for any name. */
const NAME = String.raw`('[^']+'|(?!(?:NAME|ENV)\b)[\p{L}\p{N}][\p{L}\p{N}_.-]*(?<!\.))`;

function recordPage(list: string, rest: string, fragment = "") {
  const name = new RegExp(`^ ${NAME}`, "u").exec(rest)?.[1]?.replaceAll("'", "");
  return name ? `${list}/${encodeURIComponent(name)}${fragment}` : list;
}

const environmentPage = (rest: string): Place => {
  const isNetwork = /--(add-allow|network|allow-model-fetch)/.test(rest);
  const tab = isNetwork ? "#network" : /--(devcontainer|docker)/.test(rest) ? "#setup" : "#general";
  const fragment = /--/.test(rest) ? tab : "";
  return { title: "Open the environment", href: recordPage("/environments", rest, fragment) };
};
const routinePage = (fragment: string) => (rest: string) => ({
  title: "Open the routine",
  href: recordPage("/routines", rest, fragment),
});
const link = (title: string, href: string) => () => ({ title, href });

/** Each command, where the console does the same, and a link there. Owners' pages get no link. */
const COMMANDS: [command: string, where: string, place?: (rest: string) => Place][] = [
  ["model connect", "in Settings", link("Add a model key", "/settings#model")],
  ["git connect|github login", "in Settings", link("Connect a git host", "/settings#git")],
  [
    "git (?:list|webhook)|github \\w+|webhook \\w+",
    "in Settings",
    link("Open Settings", "/settings"),
  ],
  ["connector \\w+", "in Settings", link("See your connectors", "/settings#connectors")],
  ["agent (?:list|add|install)", "in Settings", link("See agents", "/settings#agents")],
  ["token \\w+", "in Settings", link("See your tokens", "/settings#tokens")],
  ["env (?!list|create)\\w+", "on the environment's page", environmentPage],
  ["env (?:list|create)", "in Environments", link("See environments", "/environments")],
  ["credential \\w+", "on the environment's page"],
  ["image (?:list|build)", "in Images", link("See images", "/environments#images")],
  ["routine list", "in Routines", link("See routines", "/routines")],
  ["routine update", "on the routine's page", routinePage("#settings")],
  ["routine \\w+", "on the routine's page", routinePage("")],
  ["team \\w+|user \\w+", "on the Team page"],
  ["pool \\w+", "on the Pools page"],
  ["session list", "in the list of sessions"],
  ["session (?:pr|diff)|auto-fix on", "under Changes"],
  ["session (?:retry|unarchive|limit|fork|show|suspend|delete|interrupt)", "on the session's page"],
  ["run", "from New task", link("New task", "/")],
];

/** Advice that needs other words, and not only another place. */
const PHRASES: [RegExp, string][] = [
  [/\. (See the ceilings|Give its id, which is the first column of|See:? )[^.]*berth [a-z ]+$/, ""],
  [/\. To restore an older one of that name, give its id from: .*/, ""],
  [/\. Check BERTH_TOKEN, or run: berth login URL/, ". Sign in again"],
  [/(exists already)\. Change it with: berth .*/, "$1. Choose another name"],
  [/ask to replace it \(--replace\)/, "replace the one that has it"],
  [/ \(--(oauth|client-id)\)|(?<=connector again) \(--replace\)/, ""],
  [/(from a terminal instead): berth connector add/, "$1, by running berth connector add"],
  [/If it is lost, add --replace\./, "If it is lost, replace it."],
  [/, or run commands with `--agent shell`/, ", or choose the shell agent"],
  [/\. Then run: berth session interrupt \S+ && berth session retry \S+/, ". Then stop and retry"],
  [/, as does `berth session pr`/, ", as does opening a pull request"],
  [/`berth session diff` shows them/, "They are shown under Changes"],
  [/, or get the work with `berth --teleport` and push it yourself/, ""],
  [/(token|key) comes from `berth \w+ connect`/, "$1 comes from Settings"],
  [/: `berth git connect HOST`/, " with `berth git connect`"],
  [/(store a token|your token): berth git connect/, "$1 with: berth git connect"],
  [
    /--draft, --title and --base (describe a pull request): add --pr/,
    "a draft, a title and a base $1, so turn on opening one",
  ],
  [/(auto-fix needs a pull request): add --pr, or --from-pr N/, "$1, so turn on opening one"],
  [/: add --(repo URL|fix-prompt)|\. Name one \(--repo URL\)| \(name a branch with --ref\)/, ""],
  [/(needs a recipe): berth image build .*/, "$1"],
  [/See yours with `berth env list`, or make one with/, "Choose or make one with"],
  [/(cannot have) --allow-model-fetch/, "$1 the model's web fetch"],
  [/Name one with --(model|provider)$/, "Name a $1"],
  [/Add --network full/, "Choose the level Full"],
  [/add --bot (\S+)/, "add $1 to the trigger's bots"],
  [/use --allowed-tools/, "add it to the approved tools"],
  [/(Choose another|Name (?:one|another)) with --(pool|ref|base)\b(?!-)/, "$1"],
  [/: --ref (refs\S+)/, ", start from $1"],
  [/Use --repo with the repository's URL/, "Name the repository instead"],
  [/Use that address for --repo, in routines,/, "Use that address in new tasks, in routines,"],
  [/with (another )?--repo for /, "that also has "],
  [/with another --repo/, "as another repository"],
  [/a session with --repo/, "a session that has it"],
  [/\(see --setup-timeout\)/, "(the environment's setup timeout)"],
  [/(the environment's|the environment less) --(memory|disk)/, "$1 $2"],
];

/** What follows a command, up to the end of its clause. */
const REST = String.raw`(?: (?:'[^']*'|[^\s\x60)]*[^\s\x60),.]))*`;

/** Returns the message in the console's words, and a link to the first place that it names. */
export function withoutCommands(original: string): { message: string; place?: Place } {
  let place: Place | undefined;
  let message = PHRASES.reduce((text, [old, words]) => text.replace(old, words), original);
  for (const [command, where, locate] of COMMANDS) {
    const lead = String.raw`(,? [Rr]uns?:? |,? (?:with|from):? |: | \((?:see:? |see yours with: )?)`;
    const pattern = new RegExp(String.raw`${lead}\x60?berth (?:${command})\b(${REST})\x60?`, "g");
    message = message.replace(pattern, (_, before: string, rest: string) => {
      place ??= locate?.(rest);
      if (before.includes("(")) return ` (${where}`;
      const verb = /run/i.exec(before) && (before.includes("runs") ? "does that" : "do that");
      if (!verb) return before === ": " ? `, go ${where.replace(/^\w+/, "to")}` : ` ${where}`;
      return before.replace(/[Rr]uns?:? /, before.includes("R") ? "Do that " : `${verb} `) + where;
    });
  }
  return { message, place };
}
