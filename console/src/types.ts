// The parts of /openapi.json that the console reads.

export type Agent = "claude" | "shell";
export type Network = "none" | "trusted" | "custom" | "full";

export interface User {
  user_id: string;
  email: string;
  role: "member" | "owner";
  disabled: boolean;
  git_identity: { name: string; email: string } | null;
}

export interface Usage {
  cost_usd: number;
  input_tokens: number;
  output_tokens: number;
  cache_write_tokens: number;
  cache_read_tokens: number;
  sandbox_seconds: number;
}

export interface Step {
  name: string;
  status: string;
  ms: number;
}

export interface Prompt {
  request_id: string;
  tool: string;
  input: unknown;
}

export interface Session {
  session_id: string;
  state: string;
  title: string;
  owner_id: string;
  owner: string;
  shared: boolean;
  environment_id: string;
  environment: string;
  agent: Agent;
  repositories: string[];
  upload: object | null;
  branch: string;
  pull_request: string | null;
  pull_requests: string[];
  auto_fix: boolean;
  routine_id: string | null;
  usage: Usage;
  steps: Step[];
  prompts: Prompt[];
  waiting: string | null;
  current_turn: number | null;
  background_jobs: boolean;
  becomes: string | null;
  checkpoint_error: string | null;
  error: string | null;
  last_event: number;
  created_at: string;
}

export type Event = { seq: number } & (
  | { type: "message"; turn: number; text: string; origin?: { source: string; text: string | null } }
  | { type: "output" | "git_output"; text: string }
  | { type: "exported"; left_out?: string[] }
  | { type: "step_output"; name: string; text: string }
  | { type: "step_progress"; name: string; label: string }
  | { type: "tool_use"; id: string; tool: string; input: unknown }
  | { type: "tool_result"; id: string; text: string; is_error: boolean }
  | { type: "answer"; allow: boolean; answers: Record<string, string> }
  | { type: "turn_finished"; turn: number; exit_code: number; error: string | null }
  | { type: "pull_request"; url: string }
  | { type: "turn_lost"; turn: number; reason: string }
  | { type: "suspended" | "requeued"; reason: string }
  | {
      type: "notice" | "failed" | "egress_denied" | "checkpoint_failed" | "limit_reached" | "auto_fix";
      message: string;
    }
  | { type: "agent" | "forked" | "archived" | "retried" }
);

export interface Decision {
  time: string;
  host: string;
  port: number;
  decision: "allowed" | "denied";
  rule: string;
  message: string | null;
}

export interface EnvironmentSpec {
  name: string;
  image: string;
  agent: Agent;
  network: Network;
  allow: string[];
  include_trusted: boolean;
  variables: Record<string, string>;
  setup_script: string | null;
  start_script: string | null;
  cache_key_files: string[];
  cpus: number;
  memory_bytes: number;
  shared: boolean;
  pool: string | null;
}

export interface Environment extends EnvironmentSpec {
  id: string;
  default: boolean;
  archived: boolean;
}

export interface EnvironmentDetail extends Environment {
  credentials: { name: string; hosts: string[]; kind: string; setup: boolean }[];
  used_by: { routines: string[]; other_users_routines: number };
  snapshots: { bytes: number; created_at: string }[];
}

export interface Routine {
  id: string;
  name: string;
  prompt: string;
  environment: string;
  environment_id: string;
  repositories: string[];
  cron: string[];
  timezone: string;
  github: { event: string; bots?: string[] }[];
  pr: boolean;
  auto_fix?: object | null;
  budget: { max_cost_usd: number | null };
  limits: { max_daily_cost_usd: number | null };
  warnings?: string[];
  paused: boolean;
  paused_reason: string | null;
  next: string[];
  has_token: boolean;
  feeds: { repository: string; polled: boolean; error: string | null }[];
}

export interface AutoFixStatus {
  settings: { max_attempts: number; max_cost_usd: number | null };
  attempts: number;
  cost_usd: number;
}

export interface Run {
  run_id: string;
  trigger: string;
  event: string | null;
  late: boolean;
  status: string;
  fault: string | null;
  reason: string | null;
  session_id: string | null;
  refused_hosts: string[];
  denied_tools: string[];
  cost_usd: number;
  created_at: string;
}

export interface Pool {
  pool_id: string;
  name: string;
  isolation: string;
}

export interface Connections {
  git_hosts: string[];
  git_usernames: Record<string, string>;
  model: "user" | "org" | null;
  model_keys: {
    scope: "user" | "org";
    url: string;
    base_url: string | null;
    header_names: string[];
    bedrock: { access_key_id: string } | null;
  }[];
}

export interface Token {
  token_id: string;
  name: string;
  kind: string;
  created_at: string;
  expires_at: string | null;
  token?: string;
}
