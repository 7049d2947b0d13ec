// What each agent is called, and what it can do. The server refuses the rest.

export const BUILT_IN = new Map([
  ["claude", "Claude Code"],
  ["codex", "Codex"],
  ["gemini", "Gemini CLI"],
  ["opencode", "OpenCode"],
  ["shell", "Shell"],
]);

export const agentTitle = (agent: string) => BUILT_IN.get(agent) ?? agent;

export const hasModel = (agent: string) => agent !== "shell";

export const takesAllowedTools = (agent: string) => agent === "claude";

/** Whether berth knows where it keeps its own record of a conversation. */
export const hasTranscript = (agent: string) => hasModel(agent) && BUILT_IN.has(agent);

/** Whether `berth --teleport` brings the conversation too. */
export const teleportsConversation = (agent: string) => agent === "claude";
