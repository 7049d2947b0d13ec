//! The git configuration that berth gives a session.

use berth_protocol::identity::GIT_RELAY_PATH;

use crate::Processes;
use crate::error::Result;
use crate::identity::TOKEN_FILE_VARIABLE;
use crate::session::Session;

pub(crate) const CLAUDE_NAME: &str = "Claude";
pub(crate) const CLAUDE_EMAIL: &str = "noreply@anthropic.com";

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// It joins the system's. `signer` is the folder of the signing program, which a setup script does
/// not have.
pub(crate) fn for_sandbox(session: &Session<'_>, signer: Option<&str>) -> Result<String> {
    let (plan, author) = (session.plan, session.plan.author());
    let mut config = identity("user", &author.name, &author.email) + &filter(session)?;
    config += &signer.map(|folder| signing(session, folder)).unwrap_or_default();
    // Unpacking a snapshot changes inodes and change times, which would make git read every file
    // again.
    config += "[core]\ncheckStat = minimal\ntrustctime = false\n";
    config += "[safe]\ndirectory = *\n[push]\ndefault = current\nautoSetupRemote = true\n[init]\ndefaultBranch = main\n";
    // A sandbox has no SSH key, so submodules and dependencies named that way go over HTTPS.
    for host in plan
        .repositories
        .iter()
        .map(|repository| repository.host().to_string())
        .chain(["github.com".into()])
    {
        config += &format!(
            "[url \"https://{host}/\"]\ninsteadOf = git@{host}:\ninsteadOf = ssh://git@{host}/\n"
        );
    }
    Ok(config)
}

/// It takes the place of the host's global file, and includes that.
pub(crate) fn for_host(session: &Session<'_>, own: &Processes, scratch: &str) -> Result<String> {
    let (signing, author) = (signing(session, scratch), session.plan.author());
    // The host's own identity, which its signing key may need, stays the committer's.
    let fallback = identity("user", &author.name, &author.email);
    let is_named = signing.is_empty() && session.plan.git_identity.is_some();
    let mut added =
        if is_named { identity("author", &author.name, &author.email) } else { signing };
    added += &(filter(session)? + &if own.git_relay { relay(session) } else { String::new() });
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let usual = || {
        vec![
            format!("{}/git/config", variable("XDG_CONFIG_HOME").unwrap_or("~/.config".into())),
            "~/.gitconfig".into(),
        ]
    };
    let files = variable("GIT_CONFIG_GLOBAL")
        .map(|file| vec![file])
        .or_else(|| variable("HOME").map(|_| usual()));
    let included: String = files
        .iter()
        .flatten()
        .map(|file| format!("[include]\npath = {}\n", quoted(file)))
        .collect();
    Ok(fallback + &included + &added)
}

/// It hides from git what setup has changed in tracked files.
fn filter(session: &Session<'_>) -> Result<String> {
    let settings = berth_work::filter_config(&crate::work::program(session)?);
    let lines: String =
        settings.iter().map(|(key, value)| format!("{key} = {}\n", quoted(value))).collect();
    Ok(format!("[filter \"berth\"]\n{lines}"))
}

fn identity(section: &str, name: &str, email: &str) -> String {
    format!("[{section}]\nname = {}\nemail = {}\n", quoted(name), quoted(email))
}

/// `--configure-git`.
fn signing(session: &Session<'_>, scratch: &str) -> String {
    let Some(key) = session.identified().and_then(|own| own.commit_key.as_deref()) else {
        return String::new();
    };
    let (key, program) = (quoted(key), quoted(&format!("{scratch}/sign")));
    identity("user", CLAUDE_NAME, CLAUDE_EMAIL)
        + &format!("signingKey = {key}\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nprogram = {program}\n")
        + "[commit]\ngpgSign = true\n[tag]\ngpgSign = true\n[push]\nnegotiate = true\n"
}

/// The token is read at each use, because it changes.
fn relay(session: &Session<'_>) -> String {
    let server = session.runner.client.url();
    let helper = format!(
        r#"!f() {{ printf 'username=session\npassword=%s\n' "$(cat "${TOKEN_FILE_VARIABLE}")"; }}; f"#
    );
    let mut config =
        format!("[credential {}]\nhelper =\nhelper = {}\n", quoted(server), quoted(&helper));
    for url in session.plan.repositories.iter().map(ToString::to_string) {
        let relayed =
            format!("{server}{GIT_RELAY_PATH}/{}", url.split_once("://").unwrap_or_default().1);
        config += &format!("[url {}]\ninsteadOf = {}\n", quoted(&relayed), quoted(&url));
    }
    config
}
