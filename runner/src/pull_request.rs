//! `--pr`: pushing a session's branch after a turn, and opening a pull request for it.

use berth_protocol::event::Event;
use berth_protocol::github::Api;
use serde_json::{Value, json};

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;

/// Within GitHub's limit on a body, with room for the link.
const LONGEST_REPLY: usize = 60_000;

/// Returns whether the branch has a pull request now.
pub(crate) async fn publish(
    session: &Session<'_>,
    machine: &Machine,
    is_open: bool,
    reply: Option<&str>,
) -> Result<bool> {
    let (Some(repository), branch) = (session.plan.repositories.first(), &session.plan.branch) else {
        return Ok(false);
    };
    let mut base = Vec::new();
    let pushed = machine
        .capture(include_str!("scripts/publish.sh"), vec![branch.clone(), session.title.into()], &mut base)
        .await;
    pushed.map_err(|error| RunnerError(format!("cannot push {branch}: {error}")))?;
    if is_open {
        return Ok(true);
    } else if base.is_empty() {
        session.reporter.notice("Nothing has changed, so there is no pull request yet.").await;
        return Ok(false);
    }

    let pulls = Api::of(repository.host(), repository.port()).url(&format!("/repos/{}/pulls", repository.name()));
    let call = async |url: &str, json: Option<&Value>| {
        let (status, body) = machine.proxy.call(url, json).await?;
        Result::<_>::Ok((status, serde_json::from_slice::<Value>(&body).unwrap_or_default()))
    };
    let reply =
        reply.map_or(String::new(), |reply| format!("{}\n\n", &reply[..reply.floor_char_boundary(LONGEST_REPLY)]));
    let proposal = json!({
        "title": session.title,
        "head": branch,
        "base": String::from_utf8_lossy(&base).trim(),
        "body": format!("{reply}{}", session.url),
    });
    let (status, answer) = call(&pulls, Some(&proposal)).await?;
    let mut url = answer["html_url"].as_str().map(str::to_owned);
    if status == 422 {
        // The agent may have opened one itself.
        let head = format!("{}:{branch}", repository.name().split('/').next().unwrap_or_default());
        let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("head", &head).finish();
        url = call(&format!("{pulls}?state=open&{query}"), None).await?.1[0]["html_url"].as_str().map(str::to_owned);
    }
    let url = url.ok_or_else(|| {
        let said = [&answer["errors"][0]["message"], &answer["message"]].into_iter().find_map(Value::as_str);
        let said = said.unwrap_or("only GitHub and GitHub Enterprise are supported");
        RunnerError(format!("{branch} is pushed, and {pulls} refused a pull request with status {status}: {said}"))
    })?;
    session.reporter.send(Event::PullRequest { url }).await;
    Ok(true)
}
