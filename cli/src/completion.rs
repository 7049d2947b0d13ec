//! Shell completion. A shell's script calls berth back at each Tab, so that it can offer what is on
//! the server: sessions, environments, repositories and branches.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::Result;
use berth_protocol::Repository;
use berth_protocol::client::Client;
use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::env::Shells;
use clap_complete::{ArgValueCompleter, CompleteEnv, CompletionCandidate, Shell};
use serde_json::json;

use crate::output::excerpt;
use crate::{Cli, Context};

/// The scripts set this to their shell's name.
const VARIABLE: &str = "BERTH_COMPLETE";

/// The shell is stuck for as long as berth takes.
const TIMEOUT: Duration = Duration::from_secs(5);

/// When zsh loads the script from its `fpath`, the script is also the first call.
const ZSH_FIRST_CALL: &str =
    "[[ $funcstack[1] != _berth ]] || _clap_dynamic_completer_berth \"$@\"\n";

#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell to write completions for
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, context: &Context) -> Result<()> {
        let (name, shells, mut script) = (self.shell.to_string(), Shells::builtins(), Vec::new());
        let Some(shell) = shells.completer(&name) else {
            fail!(InvalidRequest, "berth has no completions for {name}. Choose bash, zsh or fish")
        };
        shell.write_registration(VARIABLE, "berth", "berth", "berth", &mut script)?;
        let mut script = String::from_utf8(script)?;
        if self.shell == Shell::Zsh {
            script += ZSH_FIRST_CALL;
        }
        context.format.print(&json!({"script": script}), |_| script.clone())
    }
}

/// If a shell is asking for completions, prints them and exits.
pub(crate) fn answer_shell() {
    let berth = || {
        let mut berth = Cli::command();
        berth.build();
        with_completers(berth)
    };
    CompleteEnv::with_factory(berth).var(VARIABLE).complete();
}

#[derive(Clone, Copy)]
enum Value {
    Session,
    Environment,
    Repository,
    Branch,
}

fn with_completers(command: Command) -> Command {
    command.mut_args(with_completer).mut_subcommands(with_completers)
}

fn with_completer(arg: Arg) -> Arg {
    let name = arg.get_value_names().and_then(<[_]>::first).map(ToString::to_string);
    let value = match (arg.get_id().as_str(), name.as_deref().unwrap_or_default()) {
        ("repo", _) => Value::Repository,
        ("git_ref" | "branch" | "base", _) => Value::Branch,
        (_, "SESSION") => Value::Session,
        (_, "ENV") => Value::Environment,
        (_, "FILE" | "DIR" | "PATH" | "PROGRAM" | "SOURCE" | "TARGET") => {
            return arg.value_hint(ValueHint::AnyPath);
        }
        _ => return arg,
    };
    arg.add(ArgValueCompleter::new(move |typed: &OsStr| {
        let typed = typed.to_string_lossy();
        // An error would spoil the line that the user is typing.
        let found = ask_server(value, &typed).unwrap_or_default().into_iter();
        let offered = found.filter(|(text, _)| can_offer(text, &typed));
        let candidate = |(text, about): (String, Option<String>)| {
            CompletionCandidate::new(text).help(about.map(|about| excerpt(&about, 60).into()))
        };
        offered.map(candidate).collect::<Vec<_>>()
    }))
}

/// bash inserts a candidate without quoting it, and anyone may have named a branch.
fn can_offer(text: &str, typed: &str) -> bool {
    text.starts_with(typed) && text.chars().all(|c| c.is_alphanumeric() || "-_./:+@".contains(c))
}

/// Returns values, each with a description. This never starts a server.
fn ask_server(value: Value, typed: &str) -> Result<Vec<(String, Option<String>)>> {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let data_dir = flag_value(&words, "--data-dir").or(std::env::var("BERTH_DATA_DIR").ok());
    let context =
        Context { format: crate::output::Format::Text, data_dir: data_dir.map(Into::into) };
    let Some(client) = context.running_server()? else { return Ok(Vec::new()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        tokio::time::timeout(TIMEOUT, list(&client, value, typed, &words)).await?
    })
}

async fn list(
    client: &Client,
    value: Value,
    typed: &str,
    words: &[String],
) -> Result<Vec<(String, Option<String>)>> {
    Ok(match value {
        Value::Session => {
            let sessions = client.sessions(false, false, 50).await?.into_iter();
            let ids = sessions.map(|session| (session.session_id.to_string(), Some(session.title)));
            [("last".into(), None)].into_iter().chain(ids).collect()
        }
        Value::Environment => {
            client.environments().await?.into_iter().map(|found| (found.spec.name, None)).collect()
        }
        Value::Repository => {
            // Git hosts search in names, and not in whole paths.
            let search = typed.rsplit_once('/').map_or("", |(_, name)| name);
            let found = client.repositories(search).await?.into_iter();
            found.map(|repository| (spelling(&repository.url, typed), None)).collect()
        }
        Value::Branch => {
            let Some(repository) = repository_in(words) else { return Ok(Vec::new()) };
            let found = client.branches(&repository, typed).await?.into_iter();
            found.map(|branch| (branch.name, None)).collect()
        }
    })
}

/// The shortest way to write the repository that begins with what is typed.
fn spelling(repository: &Repository, typed: &str) -> String {
    let url = repository.to_string();
    let short =
        [repository.name().to_owned(), format!("{}/{}", repository.host(), repository.name())];
    let is_same = |other: Repository| other.to_string() == url.trim_end_matches(".git");
    let fits = |text: &String| text.starts_with(typed) && text.parse().is_ok_and(is_same);
    short.into_iter().find(fits).unwrap_or(url.clone())
}

/// The repository that the command line names first.
fn repository_in(words: &[String]) -> Option<Repository> {
    let words = rejoin(words);
    let added = words.iter().skip_while(|word| *word != "add-repo").nth(2).cloned();
    flag_value(&words, "--repo").or(added)?.parse().ok()
}

/// bash splits words at `:` and `=`, and passes those as words too.
fn rejoin(words: &[String]) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    let mut is_open = false;
    for word in words {
        let is_break = word == ":" || word == "=" || word == "@";
        match joined.last_mut() {
            Some(last) if is_open || is_break => *last += word,
            _ => joined.push(word.clone()),
        }
        is_open = is_break;
    }
    joined
}

fn flag_value(words: &[String], flag: &str) -> Option<String> {
    words.iter().enumerate().find_map(|(at, word)| match word.strip_prefix(flag)? {
        "" => words.get(at + 1).cloned(),
        rest => rest.strip_prefix('=').map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_shell_would_run_is_never_offered() {
        assert!(can_offer("fix/été-1.2", "fix/"));
        assert!(!can_offer("main", "fix/"));
        assert!(["a;b", "a$(b)", "a`b`", "a&b", "a'b", "a>b"].iter().all(|it| !can_offer(it, "")));
    }

    #[test]
    fn a_repository_is_spelt_as_the_user_began_it() {
        for (url, typed, offered) in [
            ("https://github.com/acme/app", "", "acme/app"),
            ("https://github.com/acme/app.git", "git", "github.com/acme/app"),
            ("https://github.com/acme/app", "https", "https://github.com/acme/app"),
            ("https://git.test/acme/app", "", "git.test/acme/app"),
            ("http://git.test:3000/acme/app", "", "http://git.test:3000/acme/app"),
        ] {
            assert_eq!(spelling(&url.parse().unwrap(), typed), offered);
        }
    }

    #[test]
    fn branches_are_those_of_the_first_repository_however_the_shell_splits_it() {
        for line in [
            "run --repo acme/app --repo acme/lib --ref",
            "run --repo=acme/app --ref",
            "run --repo = https : //github.com/acme/app --ref",
            "session add-repo last acme/app --ref",
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(repository_in(&words), "acme/app".parse().ok(), "{line}");
        }
    }
}
