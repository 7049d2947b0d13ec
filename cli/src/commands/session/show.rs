//! `berth session show` and `berth session egress`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::session::Session;

use crate::commands::limits::describe_budget;
use crate::output::{self, Format, age, fields, join, table};
use crate::prompts;

pub(super) fn describe(session: &Session) -> String {
    let steps = session
        .steps
        .iter()
        .map(|step| format!("{:9}{:8}{}", step.name, step.status, output::duration(step.ms)));
    fields([
        ("Session", session.session_id.to_string()),
        ("Title", session.title.clone()),
        ("State", session.state.to_string()),
        ("Suspended", session.suspended_because.clone().unwrap_or_default()),
        ("Waiting", session.waiting.clone().unwrap_or_default()),
        (
            "Background",
            if session.background_jobs {
                "jobs from an earlier turn are still running"
            } else {
                ""
            }
            .into(),
        ),
        (
            "Stopping",
            join(
                session.becomes.map(|state| format!("saving its files. It will then be {state}")),
                "",
            ),
        ),
        ("Checkpoint", session.checkpoint_error.clone().unwrap_or_default()),
        ("Error", session.error.clone().unwrap_or_default()),
        ("Error code", join(session.code, "")),
        ("Prompts", join(session.prompts.iter().map(prompts::describe), "\n")),
        ("Environment", session.environment.clone()),
        ("Agent", session.agent.to_string()),
        ("Provider", join(session.provider, "")),
        ("Model", join(&session.model, "")),
        ("Mode", join(&session.permission_mode, "")),
        ("Connectors", session.connectors.join(", ")),
        ("Repositories", join(&session.repositories, "\n")),
        ("Upload", session.upload.as_ref().map_or(String::new(), |upload| upload.name.clone())),
        ("Ref", session.git_ref.clone().unwrap_or_default()),
        ("Branch", session.branch.clone()),
        ("Pull request", session.pull_requests.join("\n")),
        ("Fork of", join(&session.forked_from, "")),
        ("Shared by", join(session.shared.then_some(&session.owner), "")),
        ("Auto-fix", if session.auto_fix { "on" } else { "" }.into()),
        ("Routine", join(&session.routine_id, "")),
        (
            "Cost",
            join((session.usage.cost_usd > 0.0).then(|| output::cost(session.usage.cost_usd)), ""),
        ),
        ("Limits", describe_budget(session.budget)),
        ("Steps", join(steps, "\n")),
        ("Turns", session.turns.to_string()),
        ("Queued turns", join(&session.queued_turns, ", ")),
        ("Started", age(session.created_at)),
        ("URL", session.url.clone()),
    ])
}

pub(super) async fn print_egress(client: &Client, id: &SessionId, format: Format) -> Result<()> {
    let mut records = Vec::new();
    while let page @ [_, ..] = &client.egress(id, records.len() as u64).await?[..] {
        records.extend_from_slice(page);
    }
    format.print(&records, |records| {
        let rows = records.iter().map(|record| {
            [
                format!("{:.0}", record.time),
                record.host.to_string(),
                record.port.to_string(),
                record.decision.to_string(),
                record.rule.clone(),
            ]
        });
        table(
            ["TIME", "HOST", "PORT", "DECISION", "RULE"],
            rows,
            "The session has made no connections.",
        )
    })
}
