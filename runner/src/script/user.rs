//! Running a setup or start script: choosing its interpreter, and learning what it exported or
//! where it failed.

use std::convert::Infallible;
use std::time::Duration;

use berth_protocol::variables::Variables;

use crate::error::{Result, RunnerError};
use crate::machine::Machine;
use crate::session::Session;
use crate::session::steps::Steps;

const HOOKS: &str = include_str!("../scripts/script-hooks.sh");

/// How long a start script may run before the session says what it is waiting for.
const NOTICE_DELAY: Duration = Duration::from_secs(5);

const MAX_QUOTED_CALLS: usize = 4;
const MAX_QUOTED_CHARS: usize = 300;

/// The variables of a shell before and after it ran something.
#[derive(Default)]
pub(crate) struct Exports {
    pub(crate) before: Variables,
    pub(crate) after: Variables,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UserScript {
    Setup,
    Start,
}

impl UserScript {
    /// A status other than 0 is an error. Only a script that bash runs has exports.
    pub(crate) async fn run(
        self,
        text: &str,
        session: &Session<'_>,
        machine: &Machine,
        steps: &Steps<'_>,
    ) -> Result<Exports> {
        let (title, file) = match self {
            Self::Setup => ("the setup script", "setup"),
            Self::Start => ("the start script", "start"),
        };
        let path = format!("{}/{file}", machine.paths.scratch);
        let Interpreter { argv, is_bash } = Interpreter::of(text);
        let mut command = machine.command(argv.into_iter().chain([path.as_str()]));
        let source = if is_bash { with_hooks(text) } else { text.to_owned() };
        command.files =
            vec![(format!("{path}.hooks"), HOOKS.into()), (path.clone(), source.into())];
        command.group = machine.settings.service_group.filter(|_| self == Self::Start);
        let mut process = machine.spawn(command);

        let foreground = machine.parent().foreground(&process);
        let explain_wait = async {
            if self == Self::Start {
                tokio::time::sleep(NOTICE_DELAY).await;
                let command = berth_worker::redact(&foreground.await.unwrap_or_default());
                session.reporter.notice(wait_notice(&command, session.id().as_str())).await;
            }
            std::future::pending::<Infallible>().await
        };
        let script = session.script(title, file, text);
        let mut result = tokio::select! {
            result = script.wait(&mut process, machine, steps) => result?,
            never = explain_wait => match never {},
        };
        if result.status != 0 {
            let lines =
                machine.guest().read(&format!("{path}.line"), 4096).await.unwrap_or_default();
            result.location = quote_lines(text, &String::from_utf8_lossy(&lines));
        }
        result.success()?;
        let read = async |part| {
            let read = machine.read_variable_dump(&format!("{path}.{part}")).await;
            read.map_err(|error| {
                RunnerError::new(format!(
                    "{title} exported variables that berth cannot keep: {error}"
                ))
            })
        };
        Ok(Exports { before: read("before").await?, after: read("after").await? })
    }
}

/// It adds no line above the script, so line numbers stay right.
fn with_hooks(text: &str) -> String {
    format!(". \"$0.hooks\"; {text}\n\n{{ __berth_on_end && :; }} 2>/dev/null\n")
}

fn wait_notice(command: &str, session: &str) -> String {
    let waiting = if command.is_empty() {
        String::new()
    } else {
        format!(", and is waiting for `{command}`")
    };
    format!(
        "The start script is still running{waiting}. The agent starts when the script ends. If \
         that command is a server, put `&` after it, and store the script again with `berth env \
         update`. Then run: berth session interrupt {session} && berth session retry {session}"
    )
}

#[derive(Debug, PartialEq)]
struct Interpreter<'a> {
    /// The script's path follows these.
    argv: Vec<&'a str>,
    is_bash: bool,
}

impl<'a> Interpreter<'a> {
    /// Unlike the kernel, this splits a shebang into words, so `#!/usr/bin/env python3 -u` works.
    fn of(text: &'a str) -> Self {
        let shebang = text
            .trim_start()
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("#!"))
            .unwrap_or_default();
        let words: Vec<_> = shebang.split_whitespace().filter(|word| *word != "-S").collect();
        let name = |word: &'a str| word.rsplit('/').next().unwrap_or(word);
        let program = usize::from(words.len() > 1 && name(words[0]) == "env");
        let flags = words.get(program + 1..).unwrap_or_default();
        match words.get(program).copied().map(name) {
            None | Some("bash") => Self { argv: [&["bash"], flags].concat(), is_bash: true },
            // dash cannot report a failed line. With this option, `echo` reads escapes as it does
            // in dash.
            Some("sh") => {
                Self { argv: [&["bash", "-O", "xpg_echo"], flags].concat(), is_bash: true }
            }
            Some("ash" | "dash" | "ksh" | "zsh") => {
                Self { argv: [&words[..=program], &["-e"], flags].concat(), is_bash: false }
            }
            Some(_) => Self { argv: shebang.split_whitespace().collect(), is_bash: false },
        }
    }
}

/// `numbers` has the line that failed, and then the lines that called it.
fn quote_lines(script: &str, numbers: &str) -> String {
    let lines: Vec<_> = script.trim_end().lines().map(str::trim).collect();
    let quote = |number: usize| {
        // A number past the end means that the script ended with the status of its last command.
        let at = number.min(lines.len()).checked_sub(1)?;
        let continues = |line: &&&str| line.ends_with('\\');
        let first = at - lines[..at].iter().rev().take_while(continues).count();
        let last = (at + lines[at..].iter().take_while(continues).count()).min(lines.len() - 1);
        let parts: Vec<_> =
            lines[first..=last].iter().map(|line| line.trim_end_matches('\\').trim_end()).collect();
        Some(format!("line {}: {:.MAX_QUOTED_CHARS$}", first + 1, parts.join(" ")))
    };
    let mut quoted: Vec<_> =
        numbers.split_whitespace().filter_map(|number| quote(number.parse().ok()?)).collect();
    quoted.dedup();
    quoted.truncate(MAX_QUOTED_CALLS);
    quoted.join("\n  called from ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_chooses_the_interpreter() {
        for (text, argv, is_bash) in [
            ("echo hi", "bash", true),
            ("#!\n", "bash", true),
            ("#!/bin/bash -ex\n", "bash -ex", true),
            ("#!/usr/bin/env -S bash -l\n", "bash -l", true),
            ("#! /bin/sh\n", "bash -O xpg_echo", true),
            ("#!/usr/bin/env zsh\n", "/usr/bin/env zsh -e", false),
            ("\n#!/usr/bin/env python3\nprint()", "/usr/bin/env python3", false),
            ("#!/usr/bin/env -S uv run --script\n", "/usr/bin/env -S uv run --script", false),
        ] {
            assert_eq!(
                Interpreter::of(text),
                Interpreter { argv: argv.split(' ').collect(), is_bash },
                "{text}"
            );
        }
    }

    /// Runs a script under the hooks. Returns its status, where it ended, and its variable `A`.
    fn run(text: &str) -> (i32, String, Option<String>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("script");
        std::fs::write(path.with_extension("hooks"), HOOKS).unwrap();
        std::fs::write(&path, with_hooks(text)).unwrap();
        let mut bash = std::process::Command::new("bash");
        let status =
            bash.arg(&path).env_clear().env("PATH", "/usr/bin:/bin").output().unwrap().status;
        let read = |part| std::fs::read_to_string(path.with_extension(part)).unwrap_or_default();
        let exported =
            read("after").split('\0').find_map(|entry| Some(entry.strip_prefix("A=")?.to_owned()));
        (status.code().unwrap(), quote_lines(text, &read("line")), exported)
    }

    #[test]
    fn exports_are_saved_however_a_script_ends() {
        for text in [
            "export A='1 2'",
            "#!/bin/bash\nset -ux\nIFS=:\nexport A='1 2'\ncd /\nexit 0\nA=3",
            "trap 'echo bye' EXIT\nexport A='1 2' PATH=/nowhere",
            "main() {\n  trap 'echo bye' EXIT\n  export A='1 2'\n  exit\n}\nmain",
            "set +e\nfalse\n(export A=3; exit 0)\n: '1 2' && export A=$_",
        ] {
            let (status, _, exported) = run(text);
            assert_eq!((status, exported.as_deref()), (0, Some("1 2")), "{text}");
        }
    }

    #[test]
    fn a_failure_keeps_its_status_and_names_its_line() {
        for (text, status, location) in [
            ("true\nv=$(grep nothing /dev/null)\ntrue", 1, "line 2: v=$(grep nothing /dev/null)"),
            ("trap 'echo bye; exit' EXIT\nfalse | cat\ntrue", 1, "line 2: false | cat"),
            (
                "die() { exit 3; }\nfalse || die\ntrue",
                3,
                "line 1: die() { exit 3; }\n  called from line 2: false || die",
            ),
            ("(\n  cd /\n  false\n)\ntrue", 1, "line 3: false"),
            ("true\nfalse \\\n  a \\\n  b\ntrue", 1, "line 2: false a b"),
            ("true\n[ -f /nowhere ] && echo found\n", 1, "line 2: [ -f /nowhere ] && echo found"),
        ] {
            let (actual, quoted, _) = run(text);
            assert_eq!((actual, quoted.as_str()), (status, location));
        }
    }
}
