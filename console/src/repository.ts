// Reads a repository or a git host as people type or paste it. The server's rules are in
// protocol/src/repository.rs.

const ADVICE = "Write it as owner/name, or paste its URL.";

/** Parses a URL, scp's `user@host:path`, or `host[:port]/path`. Errors never quote the text. */
function parseAddress(text: string): URL {
  const scp = /^([^/:]+):(?!\/\/)(.*)$/.exec(text);
  const hasPort = scp && !scp[1]!.includes("@") && /^\d+(\/?$|\/[^/]+\/[^/])/.test(scp[2]!);
  const written = scp && !hasPort ? `ssh://${scp[1]}/${scp[2]}` : text;
  const [, scheme = "https", rest] = /^(?:([a-z+]+):\/\/)?(.*)$/is.exec(written)!;
  const isSsh = scheme.toLowerCase() === "ssh";
  const address = `${isSsh ? "https" : scheme}://${rest}`;
  if (/^[./~]|\s/.test(text) || !/^https?:/i.test(address) || !URL.canParse(address)) {
    throw new Error(`This is not the address of a repository. ${ADVICE}`);
  }
  const url = new URL(address);
  if (url.password || (url.username && !isSsh)) {
    throw new Error("Leave out the user name and token. Connect the git host in Settings instead.");
  }
  // berth reaches every git host over HTTP, so ssh's port means nothing.
  if (isSsh) url.port = "";
  if (url.hostname === "www.github.com") url.hostname = "github.com";
  return url;
}

/**
 * The URL of the repository that `text` names: `acme/app`, `github.com/acme/app`, an https or ssh
 * URL, or the address of one of its pages. Throws an error that can be shown by the field.
 */
export function parseRepository(text: string): string {
  const name = text.trim().replace(/\/+$/, "");
  const url = parseAddress(/^[\w-]+\/[^/]+$/.test(name) ? `github.com/${name}` : name);
  // GitLab's pages follow `/-/`, and Gitea's follow the owner and the name.
  const path = url.pathname
    .replace(/\/-\/.*/, "")
    .replace(/^((?:\/[^/]+){2})\/(?:(?:pulls|issues)\/\d+|src\/branch)(?:\/.*)?$/, "$1");
  let segments = path.split("/").filter(Boolean);
  const isGitHub = url.host === "github.com";
  if (isGitHub) segments = segments.slice(0, 2);
  if (segments.length < (isGitHub ? 2 : 1)) {
    throw new Error(`The repository's owner or name is missing. ${ADVICE}`);
  }
  if (!segments.every((segment) => /^[\w.~+-]+$/.test(segment))) {
    throw new Error("A repository's name has only letters, digits and - _ . ~ +");
  }
  return `${url.origin}/${segments.join("/")}`;
}

/** The `host` or `host:port` in a host's name, its URL, or the URL of a repository on it. */
export function parseGitHost(text: string): string {
  try {
    return parseAddress(text.trim()).host;
  } catch {
    throw new Error("Write the host's name, such as github.com, or paste its URL.");
  }
}
