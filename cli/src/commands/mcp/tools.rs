//! Runs the tools of `berth mcp`.

use std::time::Duration;

use anyhow::Result;
use berth_protocol::client::Client;
use berth_protocol::session::Session;
use berth_protocol::session_list::SessionFilter;
use berth_protocol::{ErrorCode, SessionId, SessionRef};
use clap::{Args, FromArgMatches};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::catalog::{DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS};
use super::reading::{self, MAX_TEXT_BYTES, Report, start_of};
use crate::commands::task::Task;
use crate::output::{excerpt, join};
use crate::{Context, error, prompts, session_ref};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Start {
    prompt: String,
    repositories: Option<Vec<String>>,
    r#ref: Option<String>,
    environment: Option<String>,
    agent: Option<String>,
    model: Option<String>,
    permission_mode: Option<String>,
    connectors: Option<Vec<String>>,
    pr: Option<bool>,
    max_budget_usd: Option<f64>,
    wait_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    session: String,
    after: Option<u64>,
    wait_seconds: Option<u64>,
    from_start: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Diff {
    session: String,
    offset: Option<u32>,
    summary: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FollowUp {
    session: String,
    message: String,
    wait_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    session: String,
    request_id: String,
    allow: bool,
    replies: Option<Vec<String>>,
    message: Option<String>,
    wait_seconds: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    search: Option<String>,
    state: Option<String>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Interrupt {
    session: String,
    turn: Option<u32>,
}

/// Runs a tool, and returns its result. A failure is a result too, so that the model reads it.
pub(super) async fn call(context: &Context, tool: String, arguments: Value) -> Value {
    let arguments = if arguments.is_null() { json!({}) } else { arguments };
    let failure = match run(context, &tool, arguments).await {
        Ok(report) => return report.into_result(false),
        Err(error) => error::to_failure(&error),
    };
    let message = start_of(&failure.message, MAX_TEXT_BYTES);
    // The server's message may quote the session, as that of a failed setup script does.
    let report = if failure.code == ErrorCode::InvalidArguments {
        Report { facts: json!({"code": failure.code, "error": message}), untrusted: String::new() }
    } else {
        Report { facts: json!({"code": failure.code}), untrusted: message }
    };
    report.into_result(true)
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| failure!(InvalidArguments, "the arguments are not valid: {error}").into())
}

fn wait_limit(seconds: u64) -> Duration {
    Duration::from_secs(seconds.min(MAX_WAIT_SECONDS))
}

async fn find(context: &Context, session: &str) -> Result<(Client, SessionId)> {
    let (session, client): (SessionRef, _) = (session.parse()?, context.client().await?);
    let id = session_ref::resolve(&client, &session).await?;
    Ok((client, id))
}

/// Reports on a session that has just been changed. If that fails, the caller must still learn that
/// the change was made, or it would make it again.
async fn follow(client: &Client, id: &SessionId, after: u64, seconds: Option<u64>) -> Report {
    let limit = wait_limit(seconds.unwrap_or(0));
    reading::read_session(client, id, (after, false), limit).await.unwrap_or_else(|error| {
        let failure = error::to_failure(&error);
        let facts = json!({"session_id": id, "cursor": after, "code": failure.code});
        let cause = start_of(&failure.message, 2000);
        Report { facts, untrusted: format!("[done, but the session cannot be read: {cause}]") }
    })
}

async fn run(context: &Context, tool: &str, arguments: Value) -> Result<Report> {
    match tool {
        "start_session" => parse::<Start>(arguments)?.run(context).await,
        "read_session" => {
            let Read { session, after, wait_seconds, from_start } = parse(arguments)?;
            let (client, id) = find(context, &session).await?;
            let place = (after.unwrap_or(0), from_start == Some(true));
            let limit = wait_limit(wait_seconds.unwrap_or(DEFAULT_WAIT_SECONDS));
            reading::read_session(&client, &id, place, limit).await
        }
        "read_diff" => {
            let Diff { session, offset, summary } = parse(arguments)?;
            let (client, id) = find(context, &session).await?;
            let offset = offset.unwrap_or(0) as usize;
            let diff = reading::read_diff(&client, &id, offset, summary == Some(true));
            let Ok(report) = tokio::time::timeout(wait_limit(MAX_WAIT_SECONDS), diff).await else {
                fail!(
                    ExportFailed,
                    "the diff is not ready yet, as the session's sandbox may have to start. Ask again"
                );
            };
            report
        }
        "send_message" => {
            let FollowUp { session, message, wait_seconds } = parse(arguments)?;
            let (client, id) = find(context, &session).await?;
            let sent = client.send_message(&id, &message.as_str().into()).await?;
            let mut report = follow(&client, &id, sent.event, wait_seconds).await;
            report.facts["turn"] = sent.turn.into();
            Ok(report)
        }
        "answer_request" => parse::<Answer>(arguments)?.run(context).await,
        "list_sessions" => parse::<List>(arguments)?.run(context).await,
        "interrupt_session" => {
            let Interrupt { session, turn } = parse(arguments)?;
            let (client, id) = find(context, &session).await?;
            let after = client.session(&id).await?.last_event;
            client.interrupt(&id, turn).await?;
            Ok(follow(&client, &id, after, Some(5)).await)
        }
        _ => fail!(InvalidArguments, "there is no tool {tool}"),
    }
}

impl Start {
    /// The same task as `berth run` would make of these flags.
    fn task(&self) -> Result<Task> {
        let budget = self.max_budget_usd.map(|usd| usd.to_string());
        let single = [
            ("ref", &self.r#ref),
            ("environment", &self.environment),
            ("agent", &self.agent),
            ("model", &self.model),
            ("permission-mode", &self.permission_mode),
            ("max-budget-usd", &budget),
        ];
        let flags = (single.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?))))
            .chain(self.repositories.iter().flatten().map(|value| ("repo", value)))
            .chain(self.connectors.iter().flatten().map(|value| ("connector", value)))
            .filter(|(_, value)| !value.is_empty())
            .map(|(flag, value)| format!("--{flag}={value}"))
            .chain((self.pr == Some(true)).then(|| "--pr".into()));
        let command = Task::augment_args(clap::Command::new("start_session").no_binary_name(true));
        let task = command.try_get_matches_from(flags).and_then(|it| Task::from_arg_matches(&it));
        task.map_err(|error| {
            failure!(InvalidArguments, "{}", error.to_string().lines().next().unwrap_or_default())
                .into()
        })
    }

    async fn run(self, context: &Context) -> Result<Report> {
        let request = self.task()?.request(context, self.prompt, false).await?;
        let client = context.client().await?;
        let session = client.create_session(&request).await?;
        Ok(follow(&client, &session.session_id, 0, self.wait_seconds).await)
    }
}

impl Answer {
    async fn run(self, context: &Context) -> Result<Report> {
        let (client, id) = find(context, &self.session).await?;
        let session = client.session(&id).await?;
        let Some(prompt) = session.prompts.iter().find(|it| it.request_id == self.request_id)
        else {
            fail!(
                PromptNotOpen,
                "the session has no such open request. See them with read_session"
            );
        };
        let answer = match prompts::approval(prompt, &self.replies.unwrap_or_default()) {
            _ if !self.allow => prompts::denial(prompt, self.message),
            Ok(answer) => answer,
            Err(count) => fail!(
                InvalidArguments,
                "the request has {count} question(s), so `replies` must have that many"
            ),
        };
        client.answer(&id, &answer).await?;
        Ok(follow(&client, &id, session.last_event, self.wait_seconds).await)
    }
}

impl List {
    async fn run(self, context: &Context) -> Result<Report> {
        let filter = SessionFilter {
            search: self.search,
            state: self.state,
            limit: Some(self.limit.unwrap_or(20).clamp(1, 100)),
            ..SessionFilter::default()
        };
        let sessions = context.client().await?.find_sessions(&filter).await?;
        let facts = |it: &Session| json!({"session_id": it.session_id, "state": it.state});
        let line = |it: &Session| {
            let repository = excerpt(&join(it.repositories.first(), ""), 80);
            format!(
                "{} {:.0} {repository} {}",
                it.session_id,
                it.created_at,
                excerpt(&it.title, 80)
            )
        };
        Ok(Report {
            facts: json!({"sessions": sessions.iter().map(facts).collect::<Vec<_>>()}),
            untrusted: join(sessions.iter().map(line), "\n"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::catalog;
    use super::*;

    #[test]
    fn each_tool_takes_all_that_its_description_offers() {
        for tool in catalog::tools() {
            let example = |(name, schema): (&String, &Value)| {
                let value = match schema["type"].as_str().unwrap() {
                    "string" => json!("plan"),
                    "array" => json!(["a"]),
                    "boolean" => json!(true),
                    _ => json!(1),
                };
                (name.clone(), value)
            };
            let all = tool["inputSchema"]["properties"].as_object().unwrap().iter().map(example);
            let all = Value::Object(all.collect());
            let outcome = match tool["name"].as_str().unwrap() {
                "start_session" => parse::<Start>(all).and_then(|start| start.task()).map(drop),
                "read_session" => parse::<Read>(all).map(drop),
                "read_diff" => parse::<Diff>(all).map(drop),
                "send_message" => parse::<FollowUp>(all).map(drop),
                "answer_request" => parse::<Answer>(all).map(drop),
                "list_sessions" => parse::<List>(all).map(drop),
                _ => parse::<Interrupt>(all).map(drop),
            };
            assert!(outcome.is_ok(), "{}: {outcome:?}", tool["name"]);
        }
    }
}
