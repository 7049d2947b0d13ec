//! Putting projects' commands together as a script.

use crate::projects::Project;
use crate::toolchain::Tool;

const ACTIVATE: &str = "source .venv/bin/activate";

/// One command of a setup script.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// `rescue` installs what it can after `command` has failed.
    Run { command: String, rescue: Option<String> },
    /// Sets variables for the later steps, and for the session.
    Export(String),
    /// Installs a release of a toolchain. conda-forge does not have every one.
    Release { exact: String, nearest: String, note: String },
}

impl Step {
    pub(crate) fn run(command: impl Into<String>) -> Self {
        Self::Run { command: command.into(), rescue: None }
    }
}

/// One word of a shell command.
pub(crate) fn quote(word: &str) -> String {
    if regex!(r"^[\w@./:=+-]+$").is_match(word) {
        return word.into();
    }
    format!("'{}'", word.replace(char::is_control, " ").replace('\'', r"'\''"))
}

/// A folder as an argument, which `cd` and `source` cannot take for an option.
fn quote_folder(location: &str) -> String {
    quote(&format!("{}{location}", if location.starts_with(['-', '+']) { "./" } else { "" }))
}

/// Returns the steps that set up all projects, and each one's check.
pub(crate) fn assemble(projects: &[Project]) -> (Vec<Step>, Vec<Option<String>>) {
    let has_venv = |it: &&Project| it.toolchain.tool == Tool::Python && !it.manager.is_empty();
    // Poetry and pip would use an active virtualenv for every project.
    let shares_venv = projects.iter().filter(has_venv).count() == 1;
    let (mut steps, mut checks) = (Vec::<Step>::new(), Vec::new());
    let add_once = |steps: &mut Vec<Step>, step: Step| {
        if !steps.contains(&step) {
            steps.push(step);
        }
    };
    for (at, project) in projects.iter().enumerate() {
        let toolchain = &project.toolchain;
        let first = projects.iter().find(|other| other.toolchain.tool == toolchain.tool);
        let mut prelude = Vec::new();
        toolchain.install.iter().for_each(|step| add_once(&mut steps, step.clone()));
        if has_venv(&project) {
            // The virtualenv names its interpreter.
        } else if first.is_some_and(|first| first.toolchain == *toolchain) {
            toolchain.exports.iter().for_each(|it| add_once(&mut steps, Step::Export(it.clone())));
        } else {
            prelude.extend(toolchain.exports.iter().cloned());
        }
        // A package manager has one version at a time, which is that of the last project to use it.
        let last = projects[..at].iter().rfind(|other| other.manager == project.manager);
        if last.is_none_or(|last| last.tools != project.tools || last.toolchain != *toolchain) {
            steps.extend(project.tools.iter().map(|step| match step {
                Step::Run { command, .. } => Step::run(within(&prelude, command)),
                other => other.clone(),
            }));
        }
        if !project.location.is_empty() {
            prelude.insert(0, format!("cd {}", quote_folder(&project.location)));
        }
        let joined = [project.install.join(" && ")];
        let commands = match prelude.is_empty() || project.install.is_empty() {
            true => &project.install[..],
            false => &joined[..],
        };
        for (at, command) in commands.iter().enumerate() {
            let rescue = project.rescue.as_ref().filter(|_| at + 1 == commands.len());
            let rescue = rescue.map(|rescue| within(&prelude, rescue));
            steps.push(Step::Run { command: within(&prelude, command), rescue });
        }
        prelude.extend((has_venv(&project) && !shares_venv).then(|| ACTIVATE.to_owned()));
        checks.push(project.check.as_ref().map(|check| within(&prelude, check)));
    }
    if let Some(project) = projects.iter().find(has_venv).filter(|_| shares_venv) {
        steps.push(Step::Export(match project.location.as_str() {
            "" => ACTIVATE.into(),
            location => format!("source {}/.venv/bin/activate", quote_folder(location)),
        }));
    }
    // The package lists and archives would be a large part of the snapshot.
    if strict(&steps).contains("micromamba create") {
        steps.push(Step::run("micromamba clean -afy >/dev/null"));
    }
    (steps, checks)
}

fn within(prelude: &[String], command: &str) -> String {
    match prelude {
        [] => command.into(),
        _ => format!("({} && {command})", prelude.join(" && ")),
    }
}

/// A script for a person to read, which stops at its first failure.
pub(crate) fn strict(steps: &[Step]) -> String {
    let line = |step: &Step| match step {
        Step::Run { command, .. } | Step::Export(command) => format!("{command}\n"),
        Step::Release { exact, nearest, .. } => {
            format!("{exact} ||\n  {nearest}  # if that release is missing\n")
        }
    };
    steps.iter().map(line).collect()
}

/// A script that does all that it can. `lenient.sh` says how it reports the rest.
pub(crate) fn lenient(steps: &[Step]) -> String {
    let call = |function: &str, arguments: &[&String]| {
        let words: Vec<_> = arguments.iter().map(|argument| quote(argument)).collect();
        format!("{function} {}\n", words.join(" "))
    };
    let line = |step: &Step| match step {
        Step::Run { command, rescue: None } => call("set_up", &[command]),
        Step::Run { command, rescue: Some(rescue) } => call("set_up", &[command, rescue]),
        Step::Export(command) => format!("{command} || true\n"),
        Step::Release { exact, nearest, note } => call("set_up_release", &[exact, nearest, note]),
    };
    include_str!("lenient.sh").to_owned() + &steps.iter().map(line).collect::<String>()
}
