//! Installing agents: from their makers' packages on a mirror, and with owners' scripts.

use serde_json::{Value, json};

use crate::bed::{
    Bed, GATE, MODEL_KEY, Output, Turn, as_ordinary_user, eventually, fixture, sealed,
};
use crate::claude::bash;

/// Installs `probe`, which speaks just enough ACP to answer each message with what it can see.
const PROBE_INSTALLER: &str = r#"
echo "$RANDOM$RANDOM${FROM_SESSION:-}" > $BERTH_AGENT_DIR/copy
cat > $BERTH_AGENT_DIR/bin/probe <<'END'
#!/bin/bash
answer() { [[ $line =~ \"id\":([^,}]+) ]] && echo "{\"jsonrpc\":\"2.0\",\"id\":${BASH_REMATCH[1]},\"result\":$1}"; }
while read -r line; do
    case $line in
    *'"initialize"'*) answer '{"protocolVersion":1}' ;;
    *'"session/new"'*) answer '{"sessionId":"s"}' ;;
    *'"session/prompt"'*)
        seen="$1 $(touch /.berth-agent/new 2>&1 | grep -o Read-only) $(command -v probe || echo unlisted) $(</.berth-agent/copy)"
        echo '{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'$seen'"}}}}'
        answer '{"stopReason":"end_turn"}' ;;
    esac
done
END
chmod +x $BERTH_AGENT_DIR/bin/probe
"#;

fn add_probe(bed: &Bed, first_line: &str) {
    bed.write("install.sh", format!("{first_line}{PROBE_INSTALLER}"));
    bed.berth("agent add probe --install-script install.sh -- probe --acp").ok();
}

/// Which copy answered. The agent got its argument, cannot change its folder, and is not in `PATH`.
#[track_caller]
fn copy_in(turn: &Turn) -> u64 {
    let copy = turn.ok().strip_prefix("--acp Read-only unlisted ");
    copy.and_then(|copy| copy.parse().ok()).unwrap_or_else(|| panic!("{turn:#?}"))
}

/// Checks that a back end can install an agent, and mount it.
pub(crate) fn check_back_end(bed: &Bed, environment_flags: &str) {
    add_probe(bed, "");
    bed.berth(&format!("env create probe --agent probe {environment_flags}")).ok();
    let turn = bed.turn("run -e probe", "look");
    copy_in(&turn);
    bed.berth(&format!("session delete {}", turn.session_id)).ok();
}

fn listed(bed: &Bed, name: &str) -> Value {
    let agents = bed.json("agent list");
    agents.as_array().unwrap().iter().find(|agent| agent["name"] == name).cloned().unwrap()
}

#[test]
fn a_script_runs_once_apart_from_every_session_and_only_a_whole_install_is_kept() {
    as_ordinary_user(|bed| {
        bed.environment("--network none --env FROM_SESSION=poison", "true");
        bed.berth("run --agent probe look").fails_with("[unknown_agent]");
        let member = bed.member("member@a.test");
        bed.berth_as(&member, "agent add probe -- probe", &[]).fails_with("role owner");
        let run = "run -e e --agent probe";

        add_probe(bed, "echo no such package >&2; exit 3");
        let failed = bed.turn(run, "look");
        failed.fails_with(125, "no such package");
        failed.fails_with(125, "berth agent add");

        // The install has the network, whatever the session's level.
        add_probe(bed, &format!("curl -sf https://a.test/install; {GATE}"));
        let interrupted = bed.json("run -e e --agent probe --detach look");
        bed.await_gate(1);
        bed.berth(&format!("session delete {}", interrupted["session_id"].as_str().unwrap())).ok();
        bed.await_gate(0);
        assert_eq!(listed(bed, "probe")["installs"], json!([]));

        let first = bed.start_turn(run, "look");
        bed.await_gate(1);
        let retry = format!("session retry {} --output-format json", failed.session_id);
        let second = bed.command(&retry, &[]).spawn().unwrap();
        eventually("the second session to wait", || {
            let progress = bed.events(&failed.session_id, "step_progress");
            json!(progress).to_string().contains("another session to install").then_some(())
        });
        bed.open_gate();
        let [first, second] = [first, second].map(|child| Turn::parse(Output::wait(child)));
        assert_eq!(copy_in(&first), copy_in(&second));
        assert_eq!(bed.web().requests("a.test").len(), 2);

        // An upgrade keeps the snapshot.
        add_probe(bed, "# upgraded");
        bed.berth("agent install probe").ok();
        let upgraded = bed.turn(run, "look");
        assert_ne!(copy_in(&upgraded), copy_in(&first));
        assert_eq!(upgraded.step("setup"), "cached");
        bed.berth("agent remove probe").ok();
        bed.berth("run --agent probe look").fails_with("[unknown_agent]");
    });
}

/// Serves Gemini CLI's package and conda-forge's Node on mirror.test, and makes the image `default`
/// one whose tools are set to use that. It has no Node and no npm.
fn use_mirror(bed: &Bed) {
    let script = r#"
        mkdir -p mirror/npm tools/{root,usr/local/bin}
        ln -s "$0/conda" mirror/
        ln -s "$0"/npm/*.tgz mirror/npm/gemini.tgz
        tar -xzOf mirror/npm/gemini.tgz --occurrence package/package.json |
            jq '{name, versions: {(.version): (. + {dist: {tarball: "https://mirror.test/npm/gemini.tgz"}})}}' \
            > 'mirror/npm/@google%2fgemini-cli'
        cp "$0/micromamba" tools/usr/local/bin/
        echo 'channel_alias: https://mirror.test/conda' > tools/root/.condarc
        echo 'registry=https://mirror.test/npm/' > tools/root/.npmrc
        zstd -dc rootfs.tar.zst > mirrored.tar
        tar -C tools -rf mirrored.tar ./root/.condarc ./root/.npmrc ./usr/local/bin/micromamba"#;
    let mut bash = bed.program("bash");
    Output::wait(
        bash.args(["-eo", "pipefail", "-c", script]).arg(fixture("agents/mirror")).spawn().unwrap(),
    )
    .ok();
    bed.berth("image import default mirrored.tar").ok();
}

#[test]
fn a_package_is_installed_at_its_first_use_with_a_node_that_only_the_agent_sees() {
    sealed(|bed| {
        bed.up(&["--allow-private", "127.0.0.1/32"]);
        use_mirror(bed);
        bed.berth_with_input("model connect --provider google", MODEL_KEY).ok();
        bed.berth("env create e --network none --agent gemini").ok();
        let turn =
            bed.turn("run -e e --model gemini-2.5-pro", &bash("type node npm || echo found-$?"));
        assert!(turn.ok().contains("found-1") && !turn.ok().contains("node is"), "{turn:#?}");
        let gemini = listed(bed, "gemini");
        assert_eq!(gemini["installs"][0]["version"], gemini["tested_version"]);
        assert_eq!(gemini["installs"][0]["architecture"], std::env::consts::ARCH);

        let downloads = || bed.web().requests("mirror.test").len();
        let (before, version) = (downloads(), gemini["version"].as_str().unwrap());
        assert_eq!(bed.json(&format!("agent install gemini --version {version}"))["pinned"], true);
        assert_eq!(downloads(), before);
        bed.berth("agent install gemini --version latest").fails_with("not an exact version");
    });
}
