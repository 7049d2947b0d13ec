//! The git rules against a real Gitea, with its own Git LFS server.

use std::process::{Command, Stdio};

use crate::bed::{Bed, ORDINARY_USER, Output, eventually, fixture, run_ok, with_berth};

const SITE: &str = "https://git.test:3000";

fn gitea(bed: &Bed, line: &str) -> Command {
    let mut command = bed.program_as(ORDINARY_USER, bed.scratch.join("gitea/gitea"));
    command
        .envs([("HOME", bed.scratch.join("gitea")), ("USER", "nobody".into())])
        .args(line.split(' '));
    command
}

fn api(bed: &Bed, route: &str, body: Option<&str>) -> Output {
    let mut curl = bed.program("curl");
    curl.args([
        "-sf",
        "--cacert",
        "ca.crt",
        "-u",
        "acme:a-long-password",
        &format!("{SITE}/api/v1{route}"),
    ]);
    Output::wait(curl.args(body.iter().flat_map(|body| ["--json", body])).spawn().unwrap())
}

#[test]
fn clones_pushes_submodules_and_large_files_work_and_only_the_own_branch_moves() {
    with_berth(|bed| {
        let scratch = bed.scratch.display();
        bed.write(
            "gitea/custom/conf/app.ini",
            format!(
                "RUN_USER = nobody\n[database]\nDB_TYPE = sqlite3\n[security]\nINSTALL_LOCK = \
                 true\n[cron]\nENABLED = false\n[server]\nPROTOCOL = https\nROOT_URL = \
                 {SITE}\nHTTP_ADDR = 127.0.0.1\nCERT_FILE = {scratch}/server.crt\nKEY_FILE = \
                 {scratch}/server.key\nLFS_START_SERVER = true\nDISABLE_SSH = true\nOFFLINE_MODE \
                 = true\n"
            ),
        );
        std::fs::copy(fixture("conda/bin/gitea"), bed.scratch.join("gitea/gitea")).unwrap();
        run_ok(Command::new("chown").args(["-R", "nobody"]).arg(bed.scratch.join("gitea")));
        run_ok(&mut gitea(bed, "migrate"));
        run_ok(&mut gitea(
            bed,
            "admin user create --admin --username acme --password a-long-password --email \
             acme@git.test",
        ));
        let token = run_ok(&mut gitea(
            bed,
            "admin user generate-access-token --username acme --scopes all --raw",
        ));
        let token = token.lines().last().unwrap();
        let mut server = gitea(bed, "web").stdout(Stdio::null()).spawn().unwrap();
        eventually("Gitea", || (api(bed, "/version", None).status == 0).then_some(()));
        for name in ["app", "lib", "other"] {
            api(
                bed,
                "/user/repos",
                Some(&format!(r#"{{"name": "{name}", "private": true, "auto_init": true}}"#)),
            )
            .ok();
        }
        bed.berth_with_input("git connect git.test:3000", token).ok();
        bed.berth("env create e --network none").ok();
        let flags = format!("-e e --repo {SITE}/acme/app --repo {SITE}/acme/lib");
        let main = api(bed, "/repos/acme/app/git/refs/heads/main", None).ok();

        let work = format!(
            "set -e; git lfs install; git lfs track '*.bin'; seq 100000 > a.bin; git submodule \
             add {SITE}/acme/lib lib
            git add .; git commit -qm work; for n in {{1..55}}; do git commit -q --allow-empty -m \
             $n; done
            GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git push -q; git branch --show-current"
        );
        let first = bed.shell(&flags, &work);
        let branch = first.ok().lines().last().unwrap();
        for version in [0, 2] {
            let use_it = format!(
                "set -e; git config --global protocol.version {version}; git rev-parse \
                 --is-shallow-repository; head -1 lib/README.md
                git lfs install >/dev/null; git lfs pull; seq 100000 | cmp - a.bin; git commit -q \
                 --allow-empty -m more; git push -q &>/dev/null
                git fetch -q; git clone -q --recurse-submodules -b {branch} {SITE}/acme/app /again \
                 >/dev/null; git tag v1"
            );
            let session = bed.shell(&format!("{flags} --ref {branch}"), &use_it);
            assert_eq!(session.ok(), "false\n# lib");
            // Gitea opens a pull request for a push to refs/for.
            for refspecs in [
                "HEAD:main",
                "v1",
                "HEAD HEAD:main",
                "HEAD:refs/for/main/topic",
                &format!(":{branch}"),
            ] {
                let push = bed.send(
                    &session,
                    &format!("git commit -q --allow-empty -m x; git push origin {refspecs}"),
                );
                assert!(
                    push.exit_code == Some(1)
                        && push.output.contains("(berth: this session may push only to"),
                    "{push:?}"
                );
            }
            assert_eq!(
                bed.send(&session, &format!("git ls-remote {SITE}/acme/other")).exit_code,
                Some(128)
            );
            let through_api =
                format!("curl -s --json '{{}}' {SITE}/api/v1/repos/acme/app/contents/x");
            assert!(
                bed.send(&session, &through_api).ok().contains("this API write is not allowed")
            );
        }
        assert_eq!(api(bed, "/repos/acme/app/git/refs/heads/main", None).ok(), main);
        let refs = api(bed, "/repos/acme/app/git/refs", None).json();
        assert_eq!(
            refs.as_array().unwrap().len(),
            4,
            "main and the three sessions' branches: {refs}"
        );
        let login = base64::Engine::encode(
            &base64::prelude::BASE64_STANDARD,
            format!("x-access-token:{token}"),
        );
        assert!(
            bed.has_stored("info/lfs/objects/batch")
                && !bed.has_stored(token)
                && !bed.has_stored(&login)
        );
        server.kill().and_then(|()| server.wait()).unwrap();
    });
}
