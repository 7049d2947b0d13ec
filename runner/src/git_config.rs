//! The git configuration that berth gives a session.

use berth_protocol::identity::GIT_RELAY_PATH;

use crate::Processes;
use crate::identity::TOKEN_FILE_VARIABLE;
use crate::session::Session;

pub(crate) const CLAUDE_NAME: &str = "Claude";
pub(crate) const CLAUDE_EMAIL: &str = "noreply@anthropic.com";

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

/// It joins the system's. `signer` is the folder of the signing program, which a setup script does not have.
pub(crate) fn for_sandbox(session: &Session<'_>, signer: Option<&str>) -> String {
    let (plan, email) = (session.plan, &session.plan.author_email);
    let mut config = user(email.split('@').next().unwrap_or_default(), email);
    config += &signer.map(|folder| signing(session, folder)).unwrap_or_default();
    // Unpacking a snapshot changes inodes and change times, which would make git read every file again.
    config += "[core]\ncheckStat = minimal\ntrustctime = false\n";
    config +=
        "[safe]\ndirectory = *\n[push]\ndefault = current\nautoSetupRemote = true\n[init]\ndefaultBranch = main\n";
    // A sandbox has no SSH key, so submodules and dependencies named that way go over HTTPS.
    for host in plan.repositories.iter().map(|repository| repository.host().to_string()).chain(["github.com".into()]) {
        config += &format!("[url \"https://{host}/\"]\ninsteadOf = git@{host}:\ninsteadOf = ssh://git@{host}/\n");
    }
    config
}

/// It takes the place of the user's global file, and includes that. `None` if berth has nothing to add.
pub(crate) fn for_host(session: &Session<'_>, own: &Processes, scratch: &str) -> Option<String> {
    let added = signing(session, scratch) + &if own.git_relay { relay(session) } else { String::new() };
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let usual = || {
        vec![format!("{}/git/config", variable("XDG_CONFIG_HOME").unwrap_or("~/.config".into())), "~/.gitconfig".into()]
    };
    let files = variable("GIT_CONFIG_GLOBAL").map(|file| vec![file]).or_else(|| variable("HOME").map(|_| usual()));
    let included: String = files.iter().flatten().map(|file| format!("[include]\npath = {}\n", quoted(file))).collect();
    (!added.is_empty()).then(|| included + &added)
}

fn user(name: &str, email: &str) -> String {
    format!("[user]\nname = {}\nemail = {}\n", quoted(name), quoted(email))
}

/// `--configure-git`.
fn signing(session: &Session<'_>, scratch: &str) -> String {
    let Some(key) = session.identified().and_then(|own| own.commit_key.as_deref()) else { return String::new() };
    let (key, program) = (quoted(key), quoted(&format!("{scratch}/sign")));
    user(CLAUDE_NAME, CLAUDE_EMAIL)
        + &format!("signingKey = {key}\n[gpg]\nformat = ssh\n[gpg \"ssh\"]\nprogram = {program}\n")
        + "[commit]\ngpgSign = true\n[tag]\ngpgSign = true\n[push]\nnegotiate = true\n"
}

/// The token is read at each use, because it changes.
fn relay(session: &Session<'_>) -> String {
    let server = session.runner.client.url();
    let helper =
        format!(r#"!f() {{ printf 'username=session\npassword=%s\n' "$(cat "${TOKEN_FILE_VARIABLE}")"; }}; f"#);
    let mut config = format!("[credential {}]\nhelper =\nhelper = {}\n", quoted(server), quoted(&helper));
    for url in session.plan.repositories.iter().map(ToString::to_string) {
        let relayed = format!("{server}{GIT_RELAY_PATH}/{}", url.split_once("://").unwrap_or_default().1);
        config += &format!("[url {}]\ninsteadOf = {}\n", quoted(&relayed), quoted(&url));
    }
    config
}
