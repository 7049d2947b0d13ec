//! Real package managers, runtimes and a browser behind the proxy, with no proxy or certificate
//! settings.

use std::process::Command;

use berth_protocol::Digest;
use serde_json::json;

use crate::bed::{Bed, fixture, run_ok, sealed};
use crate::sandbox::{USE_MIRROR, publish_package};

const REGISTRY: &str = "https://mirror.test";

/// Each downloads from the registry in a fresh home folder, and fails if it cannot.
const TOOLS: [(&str, &str); 12] = [
    (
        "maven",
        "echo \"<project><modelVersion>4.0.0</modelVersion><artifactId>app</artifactId>
        <parent><groupId>acme</groupId><artifactId>thing</artifactId><version>1</version></parent>
        <repositories><repository><id>central</id><url>$REGISTRY/maven</url></repository></\
         repositories></project>\" > pom.xml
        mvn -B -q -Dmaven.repo.local=$PWD/m2 validate",
    ),
    (
        "gradle",
        "echo \"repositories { maven { url '$REGISTRY/maven' } }; configurations { wanted }; \
         dependencies { wanted 'acme:thing:1@pom' }
        task get { doLast { println configurations.wanted.singleFile } }\" > build.gradle
        gradle --no-daemon -g $PWD/gradle -q get",
    ),
    (
        "node",
        "node -e 'fetch(process.env.REGISTRY + \"/npm/thing\").then(r => process.exit(r.ok ? 0 : \
         1))'",
    ),
    ("npm", "npm install --no-audit --no-update-notifier --registry $REGISTRY/npm thing"),
    ("bun", "echo {} > package.json; bun install --registry $REGISTRY/npm/ thing"),
    ("go", "GOPROXY=$REGISTRY/go GONOSUMDB=acme.test go mod download acme.test/thing@v1.0.0"),
    (
        "cargo",
        "cargo new app; cd app; export CARGO_HOME=$PWD/c \
         CARGO_REGISTRIES_ACME_INDEX=sparse+$REGISTRY/cargo/; cargo add --registry acme thing; \
         cargo fetch",
    ),
    ("pip", "pip install --target t --index-url $REGISTRY/simple thing"),
    ("uv", "uv pip install --target t --index-url $REGISTRY/simple thing"),
    (
        "python 3.13",
        "/opt/python/bin/python3.13 -c 'import os, urllib.request as u; \
         u.urlopen(os.environ[\"REGISTRY\"] + \"/npm/thing\")'",
    ),
    (
        "apt",
        "rm -rf /var/lib/apt/lists/*; apt-get update --error-on=any; apt-get download greeting",
    ),
    (
        "chromium",
        "chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
         --dump-dom $REGISTRY/simple/thing/ | grep 'thing-1.0'",
    ),
];

/// One small package in each registry's layout.
fn publish(bed: &Bed) {
    publish_package(bed, "greeting");
    let shell = |script: &str| {
        run_ok(Command::new("sh").args(["-ec", script]).current_dir(bed.scratch.join("source")))
    };
    let digest = |file: &str| {
        Digest::of(std::fs::read(bed.scratch.join("mirror").join(file)).unwrap()).hex()
    };
    let wheel = "thing-1.0-py3-none-any.whl";
    let tarball = format!("{REGISTRY}/npm/thing.tgz");
    let packument = json!({"name": "thing", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "thing", "version": "1.0.0", "dist": {"tarball": tarball}}}});
    for (file, content) in [
        (
            "mirror/maven/acme/thing/1/thing-1.pom",
            "<project><modelVersion>4.0.0</modelVersion><groupId>acme</groupId><artifactId>thing</\
             artifactId><version>1</version><packaging>pom</packaging></project>",
        ),
        ("mirror/npm/thing", &packument.to_string()),
        ("source/package/package.json", r#"{"name": "thing", "version": "1.0.0"}"#),
        ("mirror/go/acme.test/thing/@v/v1.0.0.info", r#"{"Version": "v1.0.0"}"#),
        ("mirror/go/acme.test/thing/@v/v1.0.0.mod", "module acme.test/thing\n"),
        ("source/acme.test/thing@v1.0.0/go.mod", "module acme.test/thing\n"),
        (
            "mirror/cargo/config.json",
            &json!({"dl": format!("{REGISTRY}/cargo/{{crate}}.crate")}).to_string(),
        ),
        ("source/thing-1.0.0/Cargo.toml", "[package]\nname = 'thing'\nversion = '1.0.0'\n"),
        ("source/thing-1.0.0/src/lib.rs", ""),
        (
            "mirror/simple/thing/index.html",
            &format!("<!DOCTYPE html><a href=\"{wheel}\">{wheel}</a>"),
        ),
        (
            "source/thing-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: thing\nVersion: 1.0\n",
        ),
        (
            "source/thing-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("source/thing-1.0.dist-info/RECORD", ""),
    ] {
        bed.write(file, content);
    }
    shell(&format!(
        "tar -czf ../mirror/npm/thing.tgz package; tar -czf ../mirror/cargo/thing.crate \
         thing-1.0.0
        python3 -m zipfile -c ../mirror/simple/thing/{wheel} thing-1.0.dist-info
        python3 -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1], \"w\").write(sys.argv[2])' \
         ../mirror/go/acme.test/thing/@v/v1.0.0.zip acme.test/thing@v1.0.0/go.mod"
    ));
    shell(&format!(
        "cd {}; tar -cf \"$OLDPWD/../mirror/python.tar\" bin/python3.13 lib/python3.13 \
         lib/libpython3.13* lib/libssl* lib/libcrypto* lib/libz.*",
        fixture("conda").display()
    ));
    let entry = json!({"name": "thing", "vers": "1.0.0", "deps": [], "cksum": digest("cargo/thing.crate"), "features": {}, "yanked": false});
    bed.write("mirror/cargo/th/in/thing", entry.to_string());
}

#[test]
fn every_tool_works_unconfigured_tunnelled_and_intercepted() {
    sealed(|bed| {
        bed.up(&["--allow-private", "127.0.0.1/32"]);
        bed.berth(&format!("image import default {}", fixture("tools.tar.zst").display())).ok();
        publish(bed);
        bed.write("vars", format!("REGISTRY={REGISTRY}"));
        // Setup rewrites both trust stores, and the tools then run in a later session, behind
        // another authority.
        let setup = format!(
            "{USE_MIRROR}; dpkg-reconfigure ca-certificates ca-certificates-java; \
             update-ca-certificates --fresh
            mkdir /opt/python; curl -sf $REGISTRY/python.tar | tar -xC /opt/python"
        );
        bed.environment("--network custom --allow mirror.test --env-file vars", &setup);
        bed.shell("-e e", "true").ok();

        let mut failures = Vec::new();
        for rule in ["allow mirror.test", "credential registry"] {
            let session = bed.shell("-e e", "true");
            assert_eq!(session.step("setup"), "cached");
            let decisions = || {
                let egress = bed.json(&format!("session egress {}", session.session_id));
                egress
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter(|decision| decision["rule"] == rule)
                    .count()
            };
            for (tool, script) in TOOLS {
                let before = decisions();
                let turn = bed.send(
                    &session,
                    &format!("set -eo pipefail; export HOME=$(mktemp -d); cd; {script}"),
                );
                if turn.exit_code != Some(0) || decisions() == before {
                    failures.push(format!("{tool}, by {rule}: {}", turn.output));
                }
            }
            bed.berth_with_input(
                "credential add e --replace --name registry --host mirror.test",
                "registry-secret",
            )
            .ok();
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    });
}
