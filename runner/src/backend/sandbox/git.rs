//! How git works in a sandbox.

use berth_protocol::lease::Plan;

use crate::git::config;
use crate::machine::Remote;
use crate::session::Session;

/// The proxy adds the token, so each repository is cloned from its own URL.
pub(super) fn remotes(plan: &Plan) -> Vec<Remote> {
    plan.repositories.iter().map(Remote::with_stored_token).collect()
}

/// What berth adds to the sandbox's system configuration. `signer_dir` has the signing program,
/// which a setup script does not get.
pub(super) fn system_config(
    session: &Session<'_>,
    helper: &[String],
    signer_dir: Option<&str>,
) -> String {
    let author = session.plan.author();
    let mut text = config::identity("user", &author.name, &author.email);
    text += &config::setup_filter(helper);
    text += &signer_dir.map(|dir| config::signing(session, dir)).unwrap_or_default();
    // Unpacking a snapshot changes inodes and change times, so git would read every file again.
    text += "[core]\ncheckStat = minimal\ntrustctime = false\n";
    text += "[safe]\ndirectory = *\n";
    text += "[push]\ndefault = current\nautoSetupRemote = true\n";
    text += "[init]\ndefaultBranch = main\n";
    // A sandbox has no SSH key, so submodules and dependencies with SSH URLs use HTTPS.
    let hosts = session.plan.repositories.iter().map(|repository| repository.host().to_string());
    for host in hosts.chain(["github.com".into()]) {
        text += &format!("[url \"https://{host}/\"]\n");
        text += &format!("insteadOf = git@{host}:\ninsteadOf = ssh://git@{host}/\n");
    }
    text
}
