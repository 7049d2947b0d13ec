//! Environments, users and who may touch what.

use serde_json::{Value, json};

use crate::bed::{Bed, Output, sealed};

fn names(environments: Value) -> Value {
    environments.as_array().unwrap().iter().map(|environment| environment["name"].clone()).collect()
}

#[test]
fn an_environment_is_created_changed_chosen_and_archived() {
    sealed(|bed| {
        let id = bed.json(
            "env create Web --network custom --allow B.test,a.test --memory 1GiB --agent shell",
        )["id"]
            .clone();
        let updated = bed.json(&format!(
            "env update {} --add-allow c.test --remove-allow a.test --cpus 2",
            id.as_str().unwrap()
        ));
        assert_eq!(
            json!([updated["allow"], updated["cpus"], updated["memory_bytes"]]),
            json!([["b.test", "c.test"], 2.0, 1 << 30])
        );
        assert!(bed.berth("env show default --all").ok().contains("proxy.golang.org"));

        bed.import_image();
        bed.berth("env use web").ok();
        let session = bed.turn("run", "echo in web");
        bed.berth("env archive web").ok();
        bed.berth("run -e web true").fails_with("is archived");
        assert_eq!(bed.send(&session, "echo goes on").ok(), "goes on");
        assert_eq!(bed.json("env show Default")["default"], true);
    });
}

#[test]
fn bad_input_gets_one_error_and_leaves_nothing() {
    sealed(|bed| {
        bed.write("bad.env", "A=1\n\nnot a variable\n");
        bed.write(
            "large.env",
            (0..300).map(|n| format!("V{n}={}\n", "x".repeat(1000))).collect::<String>(),
        );
        bed.write("large.sh", "#".repeat((256 << 10) + 1));
        bed.write("utf16.sh", b"\xff\xfee\0");
        bed.write("broken.yaml", "environments:\n  a: [\n");
        bed.write("half.yaml", "environments:\n  a: {}\n  b: {image: missing}\n");
        bed.write(
            "rules.yaml",
            format!(
                "environments:\n  a:\n    allow:\n{}",
                (0..10_001).map(|n| format!("      - h{n}.test\n")).collect::<String>()
            ),
        );
        for (line, cause) in [
            ("env create e --allow https://a.test/x", "not a host rule"),
            ("env create e --network none --allow a.test", "allows no hosts"),
            ("env create e --env-file bad.env", "bad.env: line 3"),
            ("env create e --env-file large.env", "256 KiB"),
            ("env create e --setup-script large.sh", "256 KiB"),
            ("env create e --setup-script /dev/zero", "256 KiB"),
            ("env create e --setup-script utf16.sh", "not UTF-8"),
            ("env create e --setup-script absent.sh", "absent.sh"),
            ("env create e --image missing", "no image"),
            ("env create e --memory 512", "16MiB"),
            ("env create ../e", "cannot name"),
            ("env create default", "exists already"),
            ("env update nope", "no environment"),
            ("env apply -f broken.yaml", "line 2"),
            ("env apply -f half.yaml", "environment b: there is no image"),
            ("env apply -f rules.yaml", "10,000"),
            ("run --agent shell -e nope true", "no environment \"nope\""),
            ("user add nobody", "not an email"),
        ] {
            let refused = bed.berth(line).fails_with(cause);
            assert!(
                refused.stdout.is_empty() && refused.stderr.matches("error:").count() == 1,
                "{refused:?}"
            );
        }
        assert_eq!(
            (names(bed.json("env list")), bed.json("session list --all")),
            (json!(["Default"]), json!([]))
        );
    });
}

#[test]
fn applying_a_file_again_changes_only_what_differs() {
    sealed(|bed| {
        bed.write("project/setup.sh", "echo from a file\r\n");
        let apply = |text: &str| {
            bed.write("project/berth.yaml", text);
            bed.json("env apply -f project/berth.yaml")
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["change"].clone())
                .collect::<Value>()
        };
        let text =
            "environments:\n  a:\n    setup_script_file: setup.sh\n  b:\n    network: full\n";
        assert_eq!(apply(text), json!(["created", "created"]));
        assert_eq!(apply(&text.replace("full", "none")), json!(["unchanged", "updated"]));
        assert_eq!(bed.json("env show a")["setup_script"], "echo from a file\n");
    });
}

#[test]
fn a_member_sees_only_their_own_and_what_is_shared() {
    sealed(|bed: &mut Bed| {
        bed.import_image();
        let private = bed.json("env create private")["id"].as_str().unwrap().to_owned();
        bed.berth("env create team --shared").ok();
        let session = bed.shell("", "true").session_id;
        let token = bed.json("user add member@a.test")["token"].as_str().unwrap().to_owned();
        let member = |line: &str| {
            Output::wait(
                bed.command(line, &[])
                    .env("BERTH_URL", bed.api().0)
                    .env("BERTH_TOKEN", &token)
                    .spawn()
                    .unwrap(),
            )
        };
        assert_eq!(
            names(member("env list --output-format json").json()),
            json!(["Default", "team"])
        );
        assert_eq!(member("run -e team --agent shell whoami").ok(), "root\n");
        assert_eq!(bed.json("session list").as_array().unwrap().len(), 1);

        bed.write("secret", "key");
        member(&format!("env show {private}")).fails_with("no environment");
        for command in ["show", "events", "egress", "interrupt", "archive", "delete"] {
            member(&format!("session {command} {session}")).fails_with("no such session");
        }
        member(&format!("send {session} true")).fails_with("no such session");
        for line in [
            "env update team --network full",
            "env create mine --shared",
            "credential add team --name x --host a.test --secret-file secret",
            "model connect --no-verify --org --secret-file secret",
            "image probe default",
            "image import x rootfs.tar.zst",
            "user add other@a.test",
        ] {
            member(line).fails_with("role owner");
        }
    });
}
