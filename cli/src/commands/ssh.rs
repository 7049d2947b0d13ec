//! `berth ssh-config`, and `berth ssh-proxy`, which its block makes ssh run.

use std::path::Path;

use anyhow::{Context as _, Result};
use berth_protocol::SessionRef;
use berth_protocol::tunnel::StreamRequest;
use berth_protocol::tunnel::exec::MAX_PAYLOAD_BYTES;
use bytes::BytesMut;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::exec;
use crate::stdio::{self, Target};
use crate::{Context, output, session_ref};

const HOST_SUFFIX: &str = ".berth";

/// What decides which server berth reaches, and how. An editor that is started from a desktop has
/// none of a shell's variables, so the block carries them.
const VARIABLES: [&str; 9] = [
    "BERTH_URL",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

pub(crate) fn print_config(context: &Context) -> Result<()> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
    let mut variables = Vec::new();
    for (name, value) in VARIABLES.into_iter().filter_map(|name| Some((name, variable(name)?))) {
        if value.contains('@') && !name.starts_with("SSL_") {
            output::warn(&format!(
                "{name} has a password, so it is not in the block. Set it wherever ssh runs."
            ));
        } else {
            variables.push(format!("{name}={value}"));
        }
    }
    if variable("BERTH_TOKEN").is_some() {
        output::warn(
            "BERTH_TOKEN is not in the block. Set it wherever ssh runs, or sign in with: berth \
             login URL",
        );
    }
    let program = std::env::current_exe().context("cannot find berth's own program")?;
    let config = config(&variables, &program, &context.data_dir()?.0)?;
    context.format.print(&json!({"config": config}), |_| config.clone())
}

fn config(variables: &[String], program: &Path, data_dir: &Path) -> Result<String> {
    let mut words = Vec::new();
    if !variables.is_empty() {
        words.push("/usr/bin/env".to_owned());
        words.extend_from_slice(variables);
    }
    let text = |path: &Path| path.to_string_lossy().into_owned();
    words.extend([text(program), "--data-dir".into(), text(data_dir), "ssh-proxy".into()]);
    let mut command = String::new();
    for word in words {
        require!(
            !word.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER),
            InvalidArguments,
            "ssh's configuration cannot hold {word:?}. Use a path or a value of plain text"
        );
        command += &shlex::try_quote(&word)?.replace('%', "%%");
        command += " ";
    }
    // ssh pastes the host's name into a shell command, so a name that could end its quotes must not
    // match.
    Ok(format!(
        "# berth checks the server and your login, so a session needs no key and has no lasting one.
Host *{HOST_SUFFIX} \"!*'*\"
  ProxyCommand {command}-- '%h'
  User root
  StrictHostKeyChecking no
  UserKnownHostsFile /dev/null
  UpdateHostKeys no
  LogLevel ERROR
  ForwardAgent no
  ForwardX11 no
"
    ))
}

#[derive(clap::Args)]
pub(crate) struct Proxy {
    /// The session, with or without `.berth` after it
    #[arg(value_parser = parse_host)]
    host: SessionRef,
}

fn parse_host(host: &str) -> Result<SessionRef, berth_protocol::Invalid> {
    host.strip_suffix(HOST_SUFFIX).unwrap_or(host).parse()
}

impl Proxy {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let client = context.client().await?;
        let id = session_ref::resolve(&client, &self.host).await?;
        let (mut reader, mut writer) =
            tokio::io::split(exec::open(&client, &id, &StreamRequest::Ssh).await?);
        let send = async {
            let mut stdin = stdio::read_stdin();
            while let Some(Ok(bytes)) = stdin.recv().await {
                if writer.write_all(&bytes).await.is_err() {
                    // What was received says why the stream has ended.
                    std::future::pending::<()>().await;
                }
            }
        };
        let receive = async {
            loop {
                let mut bytes = BytesMut::with_capacity(4 * MAX_PAYLOAD_BYTES);
                let read = reader.read_buf(&mut bytes).await;
                if read.map_err(|error| exec::cause(&error))? == 0 {
                    return Ok(());
                }
                Target::Stdout.write(bytes.freeze()).await?;
            }
        };
        tokio::select! {
            // ssh closes this only when it has exited.
            () = send => Ok(()),
            result = receive => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_paths_and_settings_reach_berth_unchanged() {
        let variables = ["BERTH_URL=https://berth.test/a%20b".to_owned()];
        let block = config(&variables, "/my tools/berth".as_ref(), "/it's 100%".as_ref()).unwrap();
        let command = block.lines().find_map(|line| line.strip_prefix("  ProxyCommand ")).unwrap();
        assert!(!command.replace("%%", "").replace("%h", "").contains('%'), "{command}");
        assert_eq!(
            shlex::split(&command.replace("%%", "%")).unwrap().join("|"),
            "/usr/bin/env|BERTH_URL=https://berth.test/a%20b|/my tools/berth|--data-dir|/it's \
             100%|ssh-proxy|--|%h"
        );
        assert!(config(&[], "/berth".as_ref(), "/a\nHost *".as_ref()).is_err());
    }
}
