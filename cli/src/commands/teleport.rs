//! `berth --teleport`.

use std::fs::File;
use std::io::{IsTerminal, Seek, Write};

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::agent_kind::Driver;
use berth_protocol::client::Client;
use berth_protocol::session::{Export, Session};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::checkout::Checkout;
use crate::output::{self, age, excerpt, join};
use crate::{Context, transcript};

/// Brings the session's work and conversation into the current checkout. With no `id`, the user
/// chooses among the recent sessions on this repository.
pub(crate) async fn teleport(context: &Context, id: Option<SessionId>) -> Result<()> {
    let checkout = Checkout::find(".".as_ref())?;
    checkout.require_clean()?;
    let client = context.client().await?;
    let remotes = checkout.remotes();
    let session = match id {
        Some(id) => client.session(&id).await?,
        None => {
            let recent = client.sessions(false, false, 100).await?;
            choose_session(
                recent
                    .into_iter()
                    .filter(|session| checkout.position_in(session, &remotes).is_some())
                    .collect(),
            )?
        }
    };
    let position = checkout.position_in(&session, &remotes).ok_or_else(|| {
        let uploaded = session.upload.iter().map(|upload| format!("an upload of {}", upload.name));
        match join(uploaded.chain(session.repositories.iter().map(ToString::to_string)), ", ") {
            names if names.is_empty() => failure!(
                WrongRepository,
                "the session has no repository, so there is no work to bring here"
            ),
            names => {
                failure!(
                    WrongRepository,
                    "this checkout is of another repository. Run this command in a checkout of \
                     {names}"
                )
            }
        }
    })?;

    let id = &session.session_id;
    let conversation = async {
        match session.agent.driver() {
            Driver::Claude => download(&client, id, Export::Conversation).await.map(Some),
            Driver::Acp | Driver::Shell => Ok(None),
        }
    };
    let (bundle, conversation) = tokio::try_join!(
        download(&client, id, Export::Bundle { checkout: position }),
        conversation
    )?;
    checkout.check_out_bundle(bundle, &session.branch)?;
    let this_repository = position
        .checked_sub(session.upload.iter().len())
        .and_then(|at| session.repositories.get(at));
    if let Some(repository) = this_repository {
        checkout.set_upstream(&session.branch, repository, &remotes)?;
    }
    let others = join(
        session
            .repositories
            .iter()
            .filter(|other| Some(*other) != this_repository)
            .map(ToString::to_string),
        ", ",
    );
    if !others.is_empty() {
        output::note(format_args!(
            "The session also works on {others}. To get that work, run this command in a checkout \
             of each."
        ));
    }
    if session.agent.driver() == Driver::Acp {
        output::note(format_args!(
            "The conversation stays in the session: berth can bring only Claude Code's here, and \
             this is {}'s.",
            session.agent.title()
        ));
    }
    let conversation = conversation.map(transcript::install).transpose()?.flatten();
    context.format.print(
        &json!({"session_id": id, "branch": session.branch, "conversation": conversation}),
        |_| {
            let resume = conversation.as_ref().map_or(String::new(), |id| {
                format!("\nTo continue the conversation: claude --resume {id}")
            });
            format!("You are on {}, with the session's work.{resume}", session.branch)
        },
    )
}

fn choose_session(mut sessions: Vec<Session>) -> Result<Session> {
    let line = |session: &Session| {
        format!(
            "{}  {}  {}",
            session.session_id,
            age(session.created_at),
            excerpt(&session.title, 50)
        )
    };
    let lines: Vec<_> = sessions.iter().map(line).collect();
    let chosen = match lines.len() {
        0 => fail!(
            SessionNotFound,
            "none of your recent sessions works on this repository. List your sessions with: \
             berth session list"
        ),
        1 => 0,
        _ if std::io::stdin().is_terminal() => {
            dialoguer::Select::new().with_prompt("Session").items(&lines).default(0).interact()?
        }
        _ => fail!(
            AmbiguousSession,
            "several sessions work on this repository. Choose one with `berth --teleport \
             SESSION`:\n{}",
            lines.join("\n")
        ),
    };
    Ok(sessions.swap_remove(chosen))
}

async fn download(client: &Client, id: &SessionId, export: Export) -> Result<File> {
    let (chunks, left_out) = client.export(id, export).await?;
    left_out.iter().for_each(|notice| output::warn(notice));
    let mut chunks = std::pin::pin!(chunks);
    let mut file = tempfile::tempfile()?;
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk)?;
    }
    file.rewind()?;
    Ok(file)
}
