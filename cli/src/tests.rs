//! Tests of the whole command line: its help, its examples and its compatibility with releases.

use std::collections::BTreeSet;
use std::path::Path;

use super::*;

#[test]
fn the_command_line_is_consistent_and_documented() {
    fn undocumented(command: &clap::Command) -> Vec<String> {
        let found = command.get_arguments().filter(|argument| argument.get_help().is_none());
        let found = found.map(|argument| format!("{command} {}", argument.get_id()));
        found.chain(command.get_subcommands().flat_map(undocumented)).collect()
    }
    Cli::command().debug_assert();
    assert_eq!(undocumented(&built()), [""; 0]);
}

/// The command with all of its lazily built flags.
fn built() -> clap::Command {
    let mut command = Cli::command();
    command.build();
    command
}

/// A doc comment on a struct of flags would replace the summary of the command that uses it.
#[test]
fn each_commands_help_begins_with_the_summary_that_its_parent_lists() {
    fn compare(listed: &clap::Command, built: &clap::Command) {
        assert_eq!(listed.get_about(), built.get_about());
        listed
            .get_subcommands()
            .for_each(|inner| compare(inner, built.find_subcommand(inner.get_name()).unwrap()));
    }
    compare(&Cli::command(), &built());
}

/// One line for each thing that a script may rely on.
fn facts(command: &clap::Command, path: &str) -> BTreeSet<String> {
    let mut all = BTreeSet::from([path.to_owned()]);
    all.extend(command.get_all_aliases().map(|alias| format!("{path}: alias {alias}")));
    for argument in
        command.get_arguments().filter(|argument| !argument.is_global_set() || path == "berth")
    {
        let name = argument
            .get_long()
            .map_or(format!("#{}", argument.get_index().unwrap_or(0)), |long| format!("--{long}"));
        let action = format!("{:?}", argument.get_action()).to_lowercase();
        let mut found = vec![format!("{action} {}", argument.get_num_args().unwrap())];
        found.push(if argument.is_required_set() { "required" } else { "optional" }.into());
        found.extend(argument.get_short().map(|short| format!("alias -{short}")));
        found.extend(
            argument
                .get_all_aliases()
                .into_iter()
                .flatten()
                .map(|alias| format!("alias --{alias}")),
        );
        found.extend(argument.get_env().map(|variable| format!("variable {}", variable.display())));
        found.extend(
            argument
                .get_default_values()
                .iter()
                .map(|value| format!("default {}", value.display())),
        );
        found.extend(
            argument
                .get_possible_values()
                .iter()
                .map(|value| format!("takes {}", value.get_name())),
        );
        if !matches!(&*action, "help" | "version") {
            all.extend(found.into_iter().map(|fact| format!("{path} {name}: {fact}")));
        }
    }
    let inner = command.get_subcommands().filter(|inner| inner.get_name() != "help");
    all.extend(inner.flat_map(|inner| facts(inner, &format!("{path} {}", inner.get_name()))));
    all
}

#[test]
fn the_commands_of_every_release_still_parse_as_they_did() {
    let (now, releases) =
        (facts(&built(), "berth"), Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/releases"));
    if std::env::var_os("BERTH_NEW_RELEASE").is_some() {
        let folder = releases.join(env!("CARGO_PKG_VERSION"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(
            folder.join("commands.txt"),
            now.iter().map(|fact| format!("{fact}\n")).collect::<String>(),
        )
        .unwrap();
    }
    assert!(releases.join("0.1.0").is_dir());
    for release in std::fs::read_dir(releases).unwrap() {
        let text = std::fs::read_to_string(release.unwrap().path().join("commands.txt")).unwrap();
        let then: BTreeSet<_> = text.lines().map(str::to_owned).collect();
        let lost: Vec<_> =
            then.difference(&now).filter(|fact| !fact.ends_with(": required")).collect();
        let is_of_old_command =
            |fact: &str| fact.rsplit_once(' ').is_some_and(|(path, _)| then.contains(path));
        let newly_required: Vec<_> = now
            .difference(&then)
            .filter(|fact| fact.strip_suffix(": required").is_some_and(is_of_old_command))
            .collect();
        assert_eq!((lost, newly_required), (vec![], vec![]));
    }
}

#[test]
fn every_example_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .chain([root.join("README.md")])
        .filter(|page| page.extension().is_some_and(|kind| kind == "md"));
    let (session, mut parsed) = (berth_protocol::SessionId::generate(), 0);
    for page in pages {
        let text = std::fs::read_to_string(&page)
            .unwrap()
            .replace("\\\n", "")
            .replace("session_…", session.as_str());
        let scripts = text
            .split("```sh\n")
            .skip(1)
            .flat_map(|rest| rest.split("```").next().unwrap().lines());
        for line in scripts
            .map(|line| line.trim_start_matches("sudo "))
            .filter(|line| line.starts_with("berth "))
        {
            let words = shlex::split(&line.replace("url …", "url https://berth.test")).unwrap();
            if let Err(error) = Cli::try_parse_from(
                words.iter().take_while(|word| !matches!(&***word, "<" | ">" | "|")),
            ) {
                panic!("{}: {line}\n{error}", page.display());
            }
            parsed += 1;
        }
    }
    assert!(parsed > 50, "{parsed}");
}

#[test]
fn the_help_lists_every_command_in_one_group() {
    let mut grouped: Vec<_> =
        help::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
    let berth = Cli::command();
    let mut commands: Vec<_> = berth.get_subcommands().map(clap::Command::get_name).collect();
    grouped.sort_unstable();
    commands.sort_unstable();
    assert_eq!(grouped, commands);

    let text = help::grouped(Cli::command()).term_width(100).render_help().to_string();
    assert!(
        text.contains("\nSessions:\n  run          Start a session") && text.contains("--teleport"),
        "{text}"
    );
    assert!(text.contains("Examples:") && !text.contains("--permission-mode"), "{text}");
}

#[test]
fn every_example_in_the_help_parses() {
    fn examples(command: &clap::Command) -> Vec<String> {
        let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let found = text.lines().filter_map(|line| line.strip_prefix("  ")).map(str::to_owned);
        found.chain(command.get_subcommands().flat_map(examples)).collect()
    }
    let lines = examples(&built());
    assert!(lines.len() > 25, "{lines:?}");
    for line in lines {
        let words = shlex::split(&line).unwrap().into_iter().skip_while(|word| word != "berth");
        if let Err(error) =
            Cli::try_parse_from(words.take_while(|word| !matches!(&**word, "<" | "|")))
        {
            panic!("{line}\n{error}");
        }
    }
}
