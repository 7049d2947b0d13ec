//! Stands in for runc in Docker's `PATH`, and edits each container's configuration before runc reads
//! it. That covers `docker run`, `docker exec` and a build's `RUN`, and leaves nothing in an image.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::Resource;
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::is_in_user_namespace;
use crate::error::{Result, Step};
use crate::guest::{JAVA_TRUST_STORE, TRUST_BUNDLE, TRUST_VARIABLES};
use crate::program::find_program;

/// The argument that runs this program as [`run`].
pub(super) const ARGUMENT: &str = "__runc";
/// The folder with the script `runc`.
pub(super) const DIR: &str = "/run/docker/bin";

/// Where a container finds the certificates. `/dev` is in memory, so the mount point is in no
/// layer. A mount over the system's bundle would break `update-ca-certificates`.
const TRUST_DIR: &str = "/dev/berth";
const SYSTEM_BUNDLES: [&str; 4] = [
    TRUST_BUNDLE,
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_BUNDLE_BYTES: u64 = 8 << 20;

/// The limits that images and Compose files ask to raise.
const RLIMITS: [(&str, Resource); 6] = [
    ("RLIMIT_CORE", Resource::Core),
    ("RLIMIT_MEMLOCK", Resource::Memlock),
    ("RLIMIT_NOFILE", Resource::Nofile),
    ("RLIMIT_NPROC", Resource::Nproc),
    ("RLIMIT_RTPRIO", Resource::Rtprio),
    ("RLIMIT_STACK", Resource::Stack),
];

pub(super) fn install() -> Result<()> {
    let mut words = crate::tools::own_argv(ARGUMENT);
    words.push(find_program("runc".as_ref(), "the program", "runc")?.display().to_string());
    let (path, script) = (format!("{DIR}/runc"), words.join("' '"));
    fs::create_dir_all(DIR)
        .and_then(|()| fs::write(&path, format!("#!/bin/sh\nexec '{script}' \"$@\"\n")))
        .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
        .step("write the wrapper for runc")
}

/// Its arguments are the real runc, and the arguments for that.
pub(super) fn run() -> Result<()> {
    let mut arguments = std::env::args_os().skip(2);
    let mut runc = Command::new(arguments.next().unwrap_or_default());
    let arguments: Vec<OsString> = arguments.collect();
    let value = |flag: &str| {
        arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| PathBuf::from(&pair[1]))
    };
    let is_confined = is_in_user_namespace();
    let edit_process = |process: &mut Value| {
        add_trust_variables(process);
        if is_confined {
            confine(process, has_capability, |resource| {
                rustix::process::getrlimit(resource).maximum
            });
        }
    };
    if let Some(bundle) = value("--bundle") {
        let edit_config = |config: &mut Value| {
            edit_process(&mut config["process"]);
            if is_confined {
                // runc then skips the hierarchies that the sandbox cannot write.
                config["linux"]["cgroupsPath"] = Value::Null;
            }
            mount_certificates(config, &bundle)
        };
        edit(&bundle.join("config.json"), edit_config)?;
    } else if let Some(file) = value("--process") {
        edit(&file, |process| {
            edit_process(process);
            Ok(())
        })?;
    }
    Err(runc.args(is_confined.then_some("--rootless=true")).args(arguments).exec()).step("run runc")
}

fn edit(file: &Path, change: impl FnOnce(&mut Value) -> io::Result<()>) -> Result<()> {
    let rewrite = || {
        let mut json: Value = serde_json::from_slice(&fs::read(file)?)?;
        change(&mut json)?;
        fs::write(file, json.to_string())
    };
    rewrite().step("adjust the container's configuration")
}

fn mount_certificates(config: &mut Value, bundle: &Path) -> io::Result<()> {
    let root = File::open(bundle.join(config["root"]["path"].as_str().unwrap_or("rootfs")))?;
    let own = SYSTEM_BUNDLES.iter().find_map(|path| read_in(&root, path).ok());
    let trusted = String::from_utf8_lossy(&fs::read(TRUST_BUNDLE)?).into_owned();
    let files = [
        ("ca.crt", merge_bundles(&trusted, &own.unwrap_or_default()).into_bytes()),
        ("trust.jks", fs::read(JAVA_TRUST_STORE)?),
        ("apt.conf", format!("Acquire::https::CaInfo \"{TRUST_DIR}/ca.crt\";\n").into_bytes()),
        ("wgetrc", format!("ca_certificate = {TRUST_DIR}/ca.crt\n").into_bytes()),
    ];
    let dir = std::path::absolute(bundle.join("berth"))?;
    fs::create_dir_all(&dir)?;
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
    for (name, content) in files {
        fs::write(dir.join(name), content)?;
        fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o644))?;
    }
    let mount =
        json!({"destination": TRUST_DIR, "type": "bind", "source": dir, "options": ["bind", "ro"]});
    config["mounts"].as_array_mut().into_iter().for_each(|mounts| mounts.push(mount.clone()));
    Ok(())
}

/// Reads a file as the container would.
fn read_in(root: &File, path: &str) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    let mut bytes = Vec::new();
    File::from(file).take(MAX_BUNDLE_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// An image may have added an authority of its own, which must stay trusted.
fn merge_bundles(trusted: &str, own: &str) -> String {
    const END: &str = "-----END CERTIFICATE-----\n";
    let known: HashSet<_> = trusted.split_inclusive(END).collect();
    let more = own.split_inclusive(END).filter(|certificate| !known.contains(certificate));
    [trusted].into_iter().chain(more).collect()
}

/// A variable that the container points at a file of its own keeps its value.
fn add_trust_variables(process: &mut Value) {
    let mut variables: Vec<String> =
        serde_json::from_value(process["env"].take()).unwrap_or_default();
    let mut take = |name: &str| {
        let prefix = format!("{name}=");
        let taken = variables.extract_if(.., |variable| variable.starts_with(&prefix)).last();
        taken.map(|variable| variable[prefix.len()..].to_owned()).unwrap_or_default()
    };
    let files = TRUST_VARIABLES.map(|name| (name, "ca.crt")).into_iter();
    let mut added = Vec::new();
    for (name, file) in files.chain([("APT_CONFIG", "apt.conf"), ("SYSTEM_WGETRC", "wgetrc")]) {
        let own = take(name);
        added.push(if own.is_empty() || SYSTEM_BUNDLES.contains(&own.as_str()) {
            format!("{name}={TRUST_DIR}/{file}")
        } else {
            format!("{name}={own}")
        });
    }
    // The last option wins.
    let own = take("JAVA_TOOL_OPTIONS");
    let java = format!("JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore={TRUST_DIR}/trust.jks {own}");
    added.push(java.trim_end().to_owned());
    variables.extend(added);
    process["env"] = variables.into();
}

fn has_capability(name: &str) -> bool {
    let capability = name.strip_prefix("CAP_").and_then(CapabilitySet::from_name);
    capability.is_some_and(|it| rustix::thread::capability_is_in_bounding_set(it) == Ok(true))
}

/// Lowers what a container asks for to what the sandbox has. runc would fail on anything more.
fn confine(
    process: &mut Value,
    has_capability: impl Fn(&str) -> bool,
    hard_limit: impl Fn(Resource) -> Option<u64>,
) {
    process["oomScoreAdj"] = Value::Null;
    let sets = process["capabilities"].as_object_mut().into_iter();
    for set in sets.flat_map(|sets| sets.values_mut()).filter_map(Value::as_array_mut) {
        set.retain(|name| name.as_str().is_some_and(&has_capability));
    }
    for limit in process["rlimits"].as_array_mut().into_iter().flatten() {
        let resource = RLIMITS.iter().find(|(name, _)| limit["type"] == *name);
        let Some(max) = resource.and_then(|(_, resource)| hard_limit(*resource)) else { continue };
        for key in ["soft", "hard"] {
            limit[key] = limit[key].as_u64().unwrap_or_default().min(max).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_variable_that_names_the_systems_bundle_is_replaced() {
        let mut process = json!({"env": [
            "A=1",
            "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt",
            "NODE_EXTRA_CA_CERTS=/app/own.pem",
            "JAVA_TOOL_OPTIONS=-Xmx1g",
        ]});
        add_trust_variables(&mut process);
        let variables = process["env"].as_array().unwrap();
        for variable in [
            "A=1",
            "SSL_CERT_FILE=/dev/berth/ca.crt",
            "PIP_CERT=/dev/berth/ca.crt",
            "NODE_EXTRA_CA_CERTS=/app/own.pem",
            "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=/dev/berth/trust.jks -Xmx1g",
        ] {
            assert!(variables.contains(&json!(variable)), "{variable}");
        }
        assert_eq!(variables.len(), TRUST_VARIABLES.len() + 4);
    }

    #[test]
    fn an_images_own_authority_stays_trusted() {
        let [a, b, c] = ["a", "b", "c"].map(|name| format!("{name}\n-----END CERTIFICATE-----\n"));
        assert_eq!(merge_bundles(&format!("{a}{b}"), &format!("{b}{c}")), format!("{a}{b}{c}"));
    }

    #[test]
    fn a_container_gets_no_more_than_the_sandbox_has() {
        let mut process = json!({
            "oomScoreAdj": 0,
            "capabilities": {"bounding": ["CAP_CHOWN", "CAP_SYS_MODULE"]},
            "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 5, "hard": u64::MAX}],
        });
        confine(&mut process, |name| name == "CAP_CHOWN", |_| Some(8));
        let expected = json!({
            "oomScoreAdj": null,
            "capabilities": {"bounding": ["CAP_CHOWN"]},
            "rlimits": [{"type": "RLIMIT_MEMLOCK", "soft": 5, "hard": 8}],
        });
        assert_eq!(process, expected);
    }
}
