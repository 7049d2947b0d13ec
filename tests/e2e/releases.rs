//! What each release in `tests/releases` stored and served, which every later one must open and
//! honour.
//!
//! With `BERTH_NEW_RELEASE` set, this version's are saved there.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::bed::{Bed, GIT_TOKEN, Remote, sealed, source, with_pool};

const SECRET: &str = "secret-of-a-release";
const SURVEY: &str = "cat /tool /opt/moved/file file; ls /opt; stat -c '%a %u %h %Y %N' \
                      /opt/moved/*; git log -1 --format=%s";
const SURVEYED: &str = "built\nkept\nfirst\nedited\nmoved\n640 1000 2 1000000000 \
                        '/opt/moved/file'\n640 1000 2 1000000000 '/opt/moved/hard'\n777 0 1 \
                        1000000000 '/opt/moved/soft' -> 'file'\nwork";

fn releases() -> Vec<PathBuf> {
    assert!(source("tests/releases/0.1.0").is_dir());
    fs::read_dir(source("tests/releases")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn save_if_asked(name: &str, content: &[u8]) {
    if std::env::var_os("BERTH_NEW_RELEASE").is_some() {
        let folder = source("tests/releases").join(env!("CARGO_PKG_VERSION"));
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), content)).unwrap();
    }
}

/// The image is only a few links, so that it can be committed. This runtime gives it the host's
/// programs.
fn up(bed: &mut Bed) {
    let mounts = r#"[$ARGS.positional[] | {source: ., destination: ., type: "bind", options: ["rbind", "ro"]}]"#;
    let add = format!("jq '.mounts += {mounts}' config.json --args /usr/bin /usr/lib*");
    bed.script(
        "runtime",
        &format!(
            "export PATH=/usr/sbin:/usr/bin\nnew=$({add}) && echo \"$new\" > config.json\nexec \
             runc \"$@\""
        ),
    );
    bed.up(&["--allow-private", "127.0.0.1/32", "--runtime", "./runtime"]);
}

/// The same commit each time.
fn remote(bed: &Bed) -> Remote {
    let remote = Remote::new(bed, "git.test/acme/private", "main");
    let dates = "GIT_AUTHOR_DATE=2001-01-01T00:00Z GIT_COMMITTER_DATE=2001-01-01T00:00Z";
    let commit =
        format!("{dates} git -c user.name=test -c user.email=test@git.test commit -qm first");
    bed.sh(&format!("cd git/git.test/acme/private; echo first > file; git add file; {commit}"))
        .ok();
    remote
}

/// Stores one of everything, and returns the backup.
fn fill(bed: &mut Bed, remote: &Remote) -> Vec<u8> {
    up(bed);
    bed.sh("mkdir -p root/{etc,opt,root,tmp,usr/{bin,lib,lib64}}; cd root; ln -s \
            usr/{bin,lib,lib64} .")
        .ok();
    bed.berth("image import default root").ok();
    bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
    bed.environment("", "echo built > /tool; mkdir /opt/{gone,old}; echo kept > /opt/old/file");
    bed.berth_with_input("credential add e --name api --host api.test", SECRET).ok();
    bed.berth("user add member@a.test").ok();
    bed.pool("p", "");
    bed.shell_routine("nightly -e e --cron @daily --timezone Europe/Paris", "cat /tool");
    bed.berth("routine pause nightly").ok();
    let session = bed
        .shell(&format!("-e e --repo {}", remote.url), "echo edited >> file; git commit -qam work");
    let changes = "cd /opt; rmdir gone; mv old moved; cd moved; ln file hard; ln -s file soft; \
                   chown 1000 file; chmod 640 file";
    bed.send(&session, &format!("{changes}; touch -h -d @1000000000 *")).ok();
    assert_eq!(bed.send(&session, SURVEY).ok(), SURVEYED);
    bed.suspend(&session.session_id);
    bed.berth("backup backup.tar").ok();
    bed.down();
    bed.sh("zstd -q19 backup.tar").ok();
    fs::read(bed.scratch.join("backup.tar.zst")).unwrap()
}

fn assert_opens(bed: &mut Bed, remote: &Remote, backup: &Path) {
    fs::remove_dir_all(bed.data_dir()).unwrap();
    bed.sh(&format!("zstd -qdf -o old.tar '{}'", backup.display())).ok();
    bed.berth("restore old.tar").ok();
    // A snapshot would have expired by now.
    bed.sqlite("UPDATE snapshots SET created_at = unixepoch() * 1000");
    up(bed);
    let id = bed.json("session list")[0]["session_id"].as_str().unwrap().to_owned();
    assert_eq!(
        bed.events(&id, "output")
            .iter()
            .map(|event| event["text"].as_str().unwrap())
            .collect::<String>()
            .trim_end(),
        SURVEYED
    );
    assert_eq!(bed.turn(&format!("send {id}"), SURVEY).ok(), SURVEYED);
    let fork = bed.fork(&id, "--at-turn 1");
    assert_eq!(
        bed.turn(&format!("send {fork}"), "ls /opt; tail -1 file").ok(),
        "gone\nold\nedited"
    );

    let fresh = bed
        .shell(&format!("-e e --repo {}", remote.url), "cat /tool file; curl -s https://api.test");
    assert_eq!((fresh.ok(), fresh.step("setup")), ("built\nfirst\nhello from api.test", "cached"));
    assert_eq!(
        bed.web().requests("api.test").pop().unwrap().header("authorization"),
        Some(&*format!("Bearer {SECRET}"))
    );

    let routine = bed.json("routine resume nightly");
    assert!(
        routine["budget"]["max_cost_usd"] == 25.0
            && routine["limits"]["max_daily_cost_usd"] == 100.0,
        "{routine}"
    );
    assert_eq!(bed.output_of(&bed.run_routine("nightly")).trim_end(), "built");
    for (line, expected) in [
        ("routine next nightly --after 2030-01-01T12:00Z --count 1", "2030-01-0"),
        ("user list", "member@a.test"),
        ("git list", "git.test  github"),
        ("pool show p", "process"),
        ("audit", "POST /v1/sessions"),
    ] {
        assert!(bed.berth(line).ok().contains(expected), "{line}");
    }
    bed.down();
}

#[test]
fn the_data_of_every_release_opens_whole() {
    sealed(|bed| {
        let remote = remote(bed);
        save_if_asked("backup.tar.zst", &fill(bed, &remote));
        for folder in releases().into_iter().chain([bed.scratch.clone()]) {
            assert_opens(bed, &remote, &folder.join("backup.tar.zst"));
        }
    });
}

#[test]
fn what_is_from_a_newer_version_is_refused_by_name() {
    with_pool("", |bed| {
        let (url, secret) =
            (bed.api().0, fs::read_to_string(bed.scratch.join("p.secret")).unwrap());
        let ask = |version| {
            let headers =
                format!("-H 'berth-version: {version}' -H 'authorization: Bearer {secret}'");
            bed.sh(&format!("curl -s {headers} {url}/v1/runner/registration")).json()
        };
        assert_eq!(ask("0.1.0")["pool"]["name"], "p");
        assert!(
            ask("99.0.0")["error"]["message"]
                .as_str()
                .unwrap()
                .contains("Upgrade the server before its runners")
        );

        bed.berth_with_input("git connect git.test", GIT_TOKEN).ok();
        bed.berth("backup backup.tar").ok();
        bed.down();
        bed.sh("tar -xf backup.tar berth-backup; sed -i '1s/1/9/' berth-backup; tar --delete -f \
                backup.tar berth-backup; tar -rf backup.tar berth-backup")
            .ok();
        bed.berth("restore backup.tar --data-dir other").fails_with("from a newer berth");
        bed.sqlite("UPDATE connections SET sealed = 'v9' || substr(sealed, 3)");
        bed.berth("server").fails_with("secret is from a newer berth");
        bed.sqlite("UPDATE _sqlx_migrations SET version = 999 WHERE version = 7");
        bed.berth("server").fails_with("database is from a newer berth");
    });
}

/// Each has its upgrade step in the changelog.
const DELIBERATE_CHANGES: [&str; 7] = [
    "/components/schemas/AgentKind/enum",
    "/components/schemas/Bedrock/properties/access_key_id/type",
    "/components/schemas/Bedrock/required: \"access_key_id\"",
    "/components/schemas/ModelLogin/properties/key/$ref",
    "/components/schemas/ModelLogin/required",
    "/components/schemas/RoutineSpec/properties/budget/default/max_cost_usd",
    "/components/schemas/RoutineSpec/properties/limits/default/max_daily_cost_usd",
];

/// Where `new` lacks or contradicts something that `old` says.
fn removals(old: &Value, new: &Value, path: &str) -> Vec<String> {
    let is_prose = |key: &str, value: &Value| {
        ["description", "summary", "version"].contains(&key) && value.is_string()
    };
    match (old, new) {
        (Value::Object(old), _) => {
            let kept = old.iter().filter(|(key, value)| !is_prose(key, value));
            kept.flat_map(|(key, value)| removals(value, &new[key], &format!("{path}/{key}")))
                .collect()
        }
        (Value::Array(old), Value::Array(new)) => {
            let is_lost =
                |item: &&Value| !new.iter().any(|other| removals(item, other, "").is_empty());
            old.iter().filter(is_lost).map(|item| format!("{path}: {item}")).collect()
        }
        _ if old == new => Vec::new(),
        _ => vec![path.into()],
    }
}

/// What a request must have: its required parameters, and the required fields of the schemas that
/// its body reaches.
fn required_inputs(document: &Value, operation: &Value) -> BTreeSet<String> {
    let parameters = operation["parameters"].as_array().into_iter().flatten();
    let mut found: BTreeSet<_> = parameters
        .filter(|one| one["required"] == true)
        .map(|one| one["name"].to_string())
        .collect();
    let (mut open, mut visited) = (vec![("", &operation["requestBody"])], BTreeSet::new());
    while let Some((schema, value)) = open.pop() {
        found.extend(
            value["required"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|field| format!("{schema} {field}")),
        );
        let named = value["$ref"].as_str().filter(|name| visited.insert(*name));
        open.extend(named.map(|name| (name, document.pointer(&name[1..]).unwrap())));
        let inner = value
            .as_object()
            .into_iter()
            .flat_map(|object| object.values())
            .chain(value["allOf"].as_array().into_iter().flatten());
        open.extend(inner.map(|inner| (schema, inner)));
    }
    found
}

fn breaking_changes(old: &Value, new: &Value) -> Vec<String> {
    let mut found = removals(old, new, "");
    for (path, item) in old["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let (before, now) = (
                required_inputs(old, operation),
                required_inputs(new, &new["paths"][path][method]),
            );
            let is_known = |demand: &&String| {
                demand
                    .split_once(' ')
                    .is_none_or(|(schema, _)| old.pointer(schema.trim_start_matches('#')).is_some())
            };
            found.extend(
                now.difference(&before)
                    .filter(is_known)
                    .map(|demand| format!("{method} {path} now needs {demand}")),
            );
        }
    }
    found
}

#[test]
fn the_api_of_every_release_is_still_served() {
    with_pool("", |bed| {
        let now = bed.sh(&format!("curl -sf {}/openapi.json", bed.api().0)).json();
        save_if_asked("openapi.json", format!("{now}\n").as_bytes());
        for folder in releases() {
            let then =
                serde_json::from_slice(&fs::read(folder.join("openapi.json")).unwrap()).unwrap();
            let mut found = breaking_changes(&then, &now);
            found.retain(|change| !DELIBERATE_CHANGES.contains(&&**change));
            assert_eq!(found, [""; 0], "{}", folder.display());
        }

        let mut broken = now.clone();
        broken["components"]["schemas"]["Session"]["properties"]["branch"].take();
        broken["components"]["schemas"]["NewMessage"]["required"]
            .as_array_mut()
            .unwrap()
            .push("other".into());
        let found = breaking_changes(&now, &broken).join("\n");
        assert!(
            found.contains("Session/properties/branch") && found.contains("messages now needs"),
            "{found}"
        );
    });
}
