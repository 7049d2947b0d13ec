//! `berth --teleport`.

use std::fs::File;
use std::io::{IsTerminal, Seek, Write};

use anyhow::{Result, anyhow, bail};
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::environment::AgentKind;
use berth_protocol::session::{Export, Session};
use futures_util::TryStreamExt;
use serde_json::json;

use crate::checkout::Checkout;
use crate::output::{self, age, excerpt, list};
use crate::{Context, transcript};

pub(crate) async fn teleport(context: &Context, id: Option<SessionId>) -> Result<()> {
    let checkout = Checkout::around(".".as_ref())?;
    checkout.require_clean()?;
    let (client, remotes) = (context.client().await?, checkout.remotes());
    let session = match id {
        Some(id) => client.session(&id).await?,
        None => {
            let recent = client.sessions(false, false, 100).await?;
            choose(
                recent
                    .into_iter()
                    .filter(|session| checkout.position_in(session, &remotes).is_some())
                    .collect(),
            )?
        }
    };
    let position = checkout.position_in(&session, &remotes).ok_or_else(|| {
        let uploaded = session.upload.iter().map(|upload| format!("an upload of {}", upload.name));
        match list(uploaded.chain(session.repositories.iter().map(ToString::to_string)), ", ") {
            theirs if theirs.is_empty() => anyhow!("the session has no repository"),
            theirs => {
                anyhow!("this checkout is of another repository. The session works on {theirs}")
            }
        }
    })?;

    let id = &session.session_id;
    let conversation = async {
        match session.agent {
            AgentKind::Claude => download(&client, id, Export::Conversation).await.map(Some),
            AgentKind::Shell => Ok(None),
        }
    };
    let (bundle, conversation) = tokio::try_join!(
        download(&client, id, Export::Bundle { checkout: position }),
        conversation
    )?;
    checkout.receive(bundle, &session.branch)?;
    let own = position
        .checked_sub(session.upload.iter().len())
        .and_then(|at| session.repositories.get(at));
    own.map(|repository| checkout.set_upstream(&session.branch, repository, &remotes))
        .transpose()?;
    let others = list(
        session.repositories.iter().filter(|other| Some(*other) != own).map(ToString::to_string),
        ", ",
    );
    if !others.is_empty() {
        output::note(format_args!(
            "The session also has {others}. For its work there, run this in a checkout of each."
        ));
    }
    let conversation = conversation.map(transcript::install).transpose()?.flatten();
    context.format.print(
        &json!({"session_id": id, "branch": session.branch, "conversation": conversation}),
        |_| {
            let resume = conversation.as_ref().map_or(String::new(), |id| {
                format!("\nTo go on with the conversation: claude --resume {id}")
            });
            format!("You are on {}, with the session's work.{resume}", session.branch)
        },
    )
}

fn choose(mut sessions: Vec<Session>) -> Result<Session> {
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
        0 => bail!(
            "none of your recent sessions works on this repository. See them with: berth session list"
        ),
        1 => 0,
        _ if std::io::stdin().is_terminal() => {
            dialoguer::Select::new().with_prompt("Session").items(&lines).default(0).interact()?
        }
        _ => bail!("name one of these sessions:\n{}", lines.join("\n")),
    };
    Ok(sessions.swap_remove(chosen))
}

async fn download(client: &Client, id: &SessionId, export: Export) -> Result<File> {
    let (chunks, left_out) = client.export(id, export).await?;
    left_out.iter().for_each(|notice| output::warn(notice));
    let (mut chunks, mut file) = (std::pin::pin!(chunks), tempfile::tempfile()?);
    while let Some(chunk) = chunks.try_next().await? {
        file.write_all(&chunk)?;
    }
    file.rewind()?;
    Ok(file)
}
