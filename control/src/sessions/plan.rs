//! Checks a request and turns it into a session's plan. Also derives the keys of the snapshots that
//! the session may start from.

use berth_protocol::account::{GitIdentity, User};
use berth_protocol::agent::{Agent, AgentInstall};
use berth_protocol::credential::Credential;
use berth_protocol::environment::{AgentKind, EnvironmentSpec, NetworkLevel};
use berth_protocol::image::{ImageBuild, ImageContent};
use berth_protocol::lease::Plan;
use berth_protocol::session::{AutoFix, NewSession, PullRequestOptions, Upload};
use berth_protocol::{AtField, Binary, Digest, Invalid, Repository, SessionId, UserId, limits};
use serde_json::json;

use super::agent_settings;
use super::queries::sessions::SessionRecord;
use crate::environments::{EnvironmentRecord, Prebuild};

pub(crate) const MAX_REPOSITORIES: usize = 20;

/// The accepted client platforms. Each is a label value in runners' metrics, so a caller cannot add
/// one.
const CLIENT_PLATFORMS: [&str; 7] = [
    "claude_code_cli",
    "web_claude_ai",
    "desktop_app",
    "ios",
    "android",
    "scheduled_trigger",
    "claude_in_slack",
];

pub(crate) fn check_message(text: &str) -> Result<(), Invalid> {
    if text.trim().is_empty() {
        return Err(Invalid::new("the prompt is empty"));
    }
    limits::check_size("the prompt", text.len(), limits::MAX_PROMPT_BYTES)
}

pub(crate) fn check_stdin(stdin: Option<&Binary>) -> Result<(), Invalid> {
    limits::check_size("stdin", stdin.map_or(0, |stdin| stdin.0.len()), limits::MAX_STDIN_BYTES)
}

/// Checks a request for a new session, and returns its plan.
pub(crate) fn for_task(
    id: &SessionId,
    user: &User,
    environment: &EnvironmentSpec,
    request: &NewSession,
) -> Result<Plan, Invalid> {
    if !only_watches(request) {
        check_message(&request.prompt).at("prompt")?;
    } else if request.stdin.is_some() || !request.attachments.is_empty() {
        return Err(Invalid::new("stdin and attachments cannot be sent without a prompt"));
    }
    check_stdin(request.stdin.as_ref()).at("stdin")?;
    let mut environment = environment.clone();
    environment.variables.extend(request.variables.clone());
    berth_protocol::variables::validate(&environment.variables).at("variables")?;
    let agent = request.agent.unwrap_or(environment.agent);
    if let Some(settings) = &request.auto_fix {
        check_auto_fix(settings, agent, &request.repositories).at("auto_fix")?;
    }
    let settings = agent_settings::for_new_session(agent, request)?;
    if request
        .correlation_id
        .as_ref()
        .is_some_and(|id| id.chars().count() > 256 || id.contains(char::is_control))
    {
        return Err(Invalid::new("a correlation id must be one line of up to 256 characters")
            .at("correlation_id"));
    }
    check_repositories(request)?;
    let options = check_pull_request(request.pull_request.clone()).at("pull_request")?;
    if !request.pr && options != PullRequestOptions::default() {
        return Err(
            Invalid::new("--draft, --title and --base describe a pull request: add --pr").at("pr")
        );
    } else if options.draft && request.from_pr.is_some() {
        return Err(Invalid::new(
            "that pull request is already open. Make it a draft on its git host",
        )
        .at("pull_request.draft"));
    }
    request.upload.as_ref().map(check_upload).transpose().at("upload")?;
    let plan = Plan {
        agent,
        repositories: request.repositories.clone(),
        git_ref: request
            .git_ref
            .clone()
            .or(options.base.as_ref().map(|base| format!("refs/heads/{base}"))),
        branch: branch(id, &request.prompt),
        provider: request.provider,
        model: settings.model,
        permission_mode: settings.permission_mode,
        allowed_tools: request.allowed_tools.clone(),
        connectors: berth_protocol::connector::checked_names(&request.connectors)
            .at("connectors")?,
        upload: request.upload.clone(),
        variables: request.variables.clone(),
        opens_pull_request: request.pr,
        pull_request_options: options,
        git_identity: request
            .git_identity
            .clone()
            .map(GitIdentity::checked)
            .transpose()
            .at("git_identity")?
            .or(user.git_identity.clone()),
        client_platform: request
            .client_platform
            .clone()
            .filter(|name| CLIENT_PLATFORMS.contains(&name.as_str())),
        correlation_id: request.correlation_id.clone(),
        budget: request.budget.checked().at("budget")?,
        ..base_plan(user, environment)
    };
    let directories = plan.directories();
    match (1..directories.len()).find(|at| directories[..*at].contains(&directories[*at])) {
        Some(at) => Err(Invalid::new(format!(
            "two repositories would both be checked out in {}",
            directories[at]
        ))
        .at(format_args!("repositories[{at}]"))),
        None => Ok(plan),
    }
}

/// Checks a pull request's title and base, and returns them normalized.
pub(crate) fn check_pull_request(
    options: PullRequestOptions,
) -> Result<PullRequestOptions, Invalid> {
    let title = options.title.map(|title| title.trim().to_owned());
    let base =
        options.base.map(|base| base.strip_prefix("refs/heads/").unwrap_or(&base).to_owned());
    if title.as_ref().is_some_and(|title| {
        !(1..=256).contains(&title.chars().count()) || title.contains(char::is_control)
    }) {
        return Err(Invalid::new("a pull request's title must be one line of 1 to 256 characters")
            .at("title"));
    } else if let Some(base) = base.as_ref().filter(|base| !is_ref(base)) {
        return Err(Invalid::new(format!("{base:?} is not the name of a branch")).at("base"));
    }
    Ok(PullRequestOptions { title, base, ..options })
}

/// Whether the session has no task but to wait for its pull request's checks and comments.
pub(crate) fn only_watches(request: &NewSession) -> bool {
    request.prompt.is_empty() && request.auto_fix.is_some() && request.from_pr.is_some()
}

pub(crate) fn check_auto_fix(
    settings: &AutoFix,
    agent: AgentKind,
    repositories: &[Repository],
) -> Result<(), Invalid> {
    berth_protocol::usage::check_cost(settings.max_cost_usd).at("max_cost_usd")?;
    match &settings.prompt {
        _ if repositories.is_empty() => {
            Err(Invalid::new("auto-fix needs a repository on a git host"))
        }
        _ if !(1..=100).contains(&settings.max_attempts) => {
            Err(Invalid::new("auto-fix takes from 1 to 100 attempts").at("max_attempts"))
        }
        None if agent == AgentKind::Shell => Err(Invalid::new(
            "with the shell agent, auto-fix needs a command to run: add --fix-prompt",
        )
        .at("prompt")),
        prompt => prompt.as_deref().map_or(Ok(()), check_message).at("prompt"),
    }
}

/// The plan of a fork: the same work and conversation, on a new branch. It pushes nothing until
/// asked to.
pub(crate) fn for_fork(id: &SessionId, parent: &SessionRecord) -> Plan {
    let conversation = parent.plan.conversation.clone().or(Some(parent.id.clone()));
    Plan {
        branch: branch(id, &parent.title),
        conversation,
        pull_request: None,
        opens_pull_request: false,
        pull_request_options: PullRequestOptions {
            base: parent.plan.pull_request_options.base.clone(),
            ..Default::default()
        },
        routine: None,
        ..parent.plan.clone()
    }
}

/// The plan of a retry: the same task, with the environment's current settings.
pub(crate) fn for_retry(failed: &SessionRecord, current: EnvironmentSpec) -> Plan {
    let (plan, earlier) = (&failed.plan, &failed.plan.environment);
    let mut environment = EnvironmentSpec { allow: Vec::new(), ..current };
    environment.variables.extend(plan.variables.clone());
    // Checkpoints stay in their pool, and a fork's code must stay in one that has sandboxes.
    if failed.progress.has_begun || plan.foreign.is_some() {
        environment.pool = earlier.pool.clone();
    }
    if plan.routine.is_some() {
        environment.idle_timeout_secs =
            environment.idle_timeout_secs.min(earlier.idle_timeout_secs);
    }
    Plan { environment, ..plan.clone() }
}

/// The plan of a session that only builds a snapshot.
pub(crate) fn for_prebuild(
    id: &SessionId,
    user: &User,
    environment: EnvironmentSpec,
    wanted: &Prebuild,
) -> Plan {
    let (repositories, git_ref) = (wanted.repositories.clone(), wanted.git_ref.clone());
    Plan {
        prebuild: true,
        repositories,
        git_ref,
        branch: branch(id, "prebuild"),
        ..base_plan(user, environment)
    }
}

/// The plan of a session that only builds or probes an image.
pub(crate) fn for_image(user: &User, name: &str, build: ImageBuild) -> Plan {
    let environment = EnvironmentSpec {
        name: format!("image {name}"),
        image: name.to_owned(),
        network: NetworkLevel::Full,
        ..Default::default()
    };
    Plan { image_build: Some(build), ..base_plan(user, environment) }
}

/// The plan of a session that only installs an agent.
pub(crate) fn for_agent(user: &User, agent: Agent, install: AgentInstall) -> Plan {
    let environment =
        EnvironmentSpec { name: format!("agent {}", agent.name), ..Default::default() };
    Plan {
        agent: agent.name,
        custom_agent: agent.custom,
        agent_install: Some(install),
        ..base_plan(user, environment)
    }
}

/// A plan with no task, which the other plans extend.
fn base_plan(user: &User, environment: EnvironmentSpec) -> Plan {
    Plan {
        // The network policy is read afresh each time, so its rules need not be stored with every
        // session.
        environment: EnvironmentSpec { allow: Vec::new(), ..environment },
        agent: AgentKind::Shell,
        custom_agent: None,
        agent_install: None,
        profiles: None,
        repositories: Vec::new(),
        added_repositories: 0,
        git_ref: None,
        branch: String::new(),
        author_email: user.email.clone(),
        provider: None,
        model: None,
        permission_mode: None,
        allowed_tools: Vec::new(),
        connectors: Vec::new(),
        image_build: None,
        prebuild: false,
        upload: None,
        variables: Default::default(),
        opens_pull_request: false,
        pull_request_options: PullRequestOptions::default(),
        git_identity: user.git_identity.clone(),
        pull_request: None,
        conversation: None,
        client_platform: None,
        correlation_id: None,
        routine: None,
        budget: Default::default(),
        foreign: None,
        forges: Default::default(),
    }
}

fn check_repositories(request: &NewSession) -> Result<(), Invalid> {
    let NewSession { repositories, git_ref, branch, from_pr, pr, upload, .. } = request;
    let starts = [git_ref.is_some(), branch.is_some(), from_pr.is_some()]
        .into_iter()
        .filter(|given| *given)
        .count();
    if repositories.len() > MAX_REPOSITORIES {
        Err(Invalid::new(format!(
            "the request has more than the limit of {MAX_REPOSITORIES} repositories"
        ))
        .at("repositories"))
    } else if starts > 1 {
        Err(Invalid::new("give only one of a ref, a branch and a pull request to start from"))
    } else if (starts == 1 || *pr) && upload.is_some() {
        Err(Invalid::new(
            "a ref, a branch or a pull request needs a repository on a git host, and this is an \
             upload. Use --repo with the repository's URL",
        ))
    } else if (starts == 1 || *pr) && repositories.is_empty() {
        Err(Invalid::new(
            "a ref, a branch or a pull request needs a repository. Name one (--repo URL)",
        )
        .at("repositories"))
    } else if request.auto_fix.is_some() && !pr && from_pr.is_none() && branch.is_none() {
        Err(Invalid::new("auto-fix needs a pull request: add --pr, or --from-pr N").at("auto_fix"))
    } else if let Some(name) = git_ref.iter().chain(branch).find(|name| !is_ref(name)) {
        let field = if git_ref.is_some() { "ref" } else { "branch" };
        Err(Invalid::new(format!("{name:?} is not the name of a branch, a tag or a commit"))
            .at(field))
    } else {
        Ok(())
    }
}

fn check_upload(Upload { name, head, shallow, .. }: &Upload) -> Result<(), Invalid> {
    let is_commit = |id: &String| {
        matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    if !is_commit(head) || !shallow.iter().all(is_commit) || shallow.len() > 1000 {
        return Err(Invalid::new(
            "an upload's head and its up to 1,000 shallow commits must be whole commit ids",
        ));
    }
    limits::check_name("an upload", name)
}

/// Whether `name` is safe as a ref: git would not read it as an option, a pattern, a refspec or a
/// revision expression.
pub(crate) fn is_ref(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && !name.starts_with(['-', '+', '/'])
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !name.contains("..")
        && !name.contains("@{")
}

/// A new branch's name: `claude/`, the prompt's first words, and the random end of the session's
/// id.
pub(crate) fn branch(id: &SessionId, prompt: &str) -> String {
    let line = prompt.trim().lines().next().unwrap_or_default();
    let words = line.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String =
        words.take(5).map(|word| format!("{:.12}-", word).to_ascii_lowercase()).collect();
    format!("claude/{slug}{}", &id.as_str()[id.as_str().len() - 8..])
}

/// Checks and trims a title that a user has chosen.
pub(crate) fn checked_title(title: &str) -> Result<String, Invalid> {
    let title = title.trim();
    if !(1..=200).contains(&title.chars().count()) || title.contains(char::is_control) {
        return Err(Invalid::new("a title must be one line of 1 to 200 characters").at("title"));
    }
    Ok(title.to_owned())
}

/// A default title: the start of the prompt's first line.
pub(crate) fn title(prompt: &str) -> String {
    let line = prompt.trim().lines().next().unwrap_or_default();
    line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(80).collect()
}

/// The cache keys under which a session looks for a snapshot.
#[derive(Clone, Copy)]
pub(crate) struct SnapshotKeys {
    /// The key of the owner's private snapshot.
    pub(crate) own: Digest,
    /// In a shared environment, the key of the prebuild for all who can read the repositories.
    pub(crate) common: Option<Digest>,
}

impl SnapshotKeys {
    /// The key under which this session stores a snapshot. Only a prebuild is shared, since any
    /// other snapshot has a branch that is named after a prompt.
    pub(crate) fn to_build(self, plan: &Plan) -> Digest {
        self.common.filter(|_| plan.prebuild).unwrap_or(self.own)
    }
}

/// Derives the keys from everything that can change the result of checkout and setup, including
/// whose token fetched the code.
pub(crate) fn snapshot_keys(
    SessionRecord { id, owner, plan, .. }: &SessionRecord,
    image: &ImageContent,
    environment: &EnvironmentRecord,
    credentials: &[Credential],
) -> SnapshotKeys {
    // A session keeps the settings that it started with, except for the network's.
    let (at_start, current) = (&plan.environment, &environment.spec);
    let for_setup: Vec<_> = credentials.iter().filter(|credential| credential.setup).collect();
    let key = |owner: Option<&UserId>| {
        let mut parts = json!([
            [environment.id, environment.generation, owner, at_start.pool],
            [image.layers, image.variables],
            [at_start.setup_script, at_start.variables, at_start.cache_key_files],
            [current.network, current.allow, current.uses_trusted_list(), for_setup],
            [plan.repositories, plan.git_ref, plan.is_unvetted().then_some(id)],
        ]);
        // A newer setting is added only when it is set, so that older snapshots keep their keys.
        if let (Some(parts), Some(depth)) = (parts.as_array_mut(), at_start.clone_depth) {
            parts.push(json!(depth));
        }
        if let (Some(parts), true) = (parts.as_array_mut(), at_start.docker) {
            parts.push(json!("docker"));
        }
        if let (Some(parts), Some(path)) = (parts.as_array_mut(), &at_start.devcontainer) {
            parts.push(json!({"devcontainer": path}));
        }
        let detects = at_start.detects_setup() && !plan.repositories.is_empty();
        if let (Some(parts), true) = (parts.as_array_mut(), detects) {
            parts.push(json!("detected"));
        }
        Digest::of(parts.to_string())
    };
    SnapshotKeys {
        own: key(Some(owner)),
        common: (current.shared && !plan.is_unvetted()).then(|| key(None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_name_is_safe_whatever_the_prompt() {
        let id: SessionId = "session_0123456789abcdef".parse().unwrap();
        assert_eq!(
            branch(&id, "Fix the `login` bug; rm -rf /"),
            "claude/fix-the-login-bug-rm-89abcdef"
        );
        assert_eq!(branch(&id, "修正 ../.."), "claude/89abcdef");
    }

    #[test]
    fn a_ref_is_never_an_option_or_a_refspec() {
        assert!(
            ["main", "release/1.2", "v1.0+build", "refs/pull/7/head", "été"]
                .into_iter()
                .all(is_ref)
        );
        assert!(
            !["", "--upload-pack=x", "a:b", "+a", "a b", "main~1", "v*", "a..b"]
                .into_iter()
                .any(is_ref)
        );
    }
}
