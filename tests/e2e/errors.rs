//! The code of each kind of failed command, as JSON on stdout and as text on stderr.

use serde_json::{Value, json};

use crate::bed::{Bed, Output, sealed};

/// Runs the command with JSON output, and checks that stdout is one object with this code.
#[track_caller]
fn assert_fails(bed: &Bed, line: &str, status: i32, code: &str) -> Value {
    let output = bed.berth(&format!("{line} --output-format json"));
    let printed = output.json();
    assert_eq!(
        (output.status, printed["code"].as_str()),
        (status, Some(code)),
        "{line}: {output:#?}"
    );
    assert!(
        printed["error"].as_str().is_some_and(|error| !error.is_empty()),
        "{line}: {output:#?}"
    );
    printed
}

#[test]
fn a_command_with_no_result_prints_only_its_error_and_code() {
    sealed(|bed| {
        bed.up(&[]);
        bed.write("broken.yaml", "environments:\n  a: {netwrok: full}\n");

        for (line, status, code) in [
            ("env list --no-such-flag", 2, "invalid_arguments"),
            ("run --no-such-flag true", 125, "invalid_arguments"),
            ("--pr env list", 2, "invalid_arguments"),
            ("env create e --network none --allow a.test", 1, "invalid_arguments"),
            ("env create e --memory 512", 1, "invalid_request"),
            ("env create e --setup-script absent.sh", 1, "file_unreadable"),
            ("env apply -f broken.yaml", 1, "invalid_file"),
            ("env show absent", 1, "environment_not_found"),
            ("send last true", 125, "session_not_found"),
            ("run --repo . true", 125, "not_a_git_checkout"),
            ("--teleport", 1, "not_a_git_checkout"),
            ("logout", 1, "not_signed_in"),
            ("up", 1, "server_running"),
            ("backup broken.yaml", 1, "file_exists"),
            ("restore broken.yaml --data-dir other", 1, "restore_failed"),
            ("image import x broken.yaml", 1, "image_failed"),
            ("manual broken.yaml/pages", 1, "local_error"),
            ("spawn-runner kubernetes --image x", 2, "invalid_arguments"),
        ] {
            let printed = assert_fails(bed, line, status, code);
            assert_eq!(printed.as_object().unwrap().len(), 2, "{line}: {printed}");
        }
        let text = bed.berth("logout").fails_with("error: [not_signed_in] cannot sign out");
        assert_eq!(text.stdout, "");

        let (url, token) = bed.api();
        bed.down();
        bed.variables.push(("BERTH_RUNTIME", "no-such-runtime".into()));
        let failed_start = assert_fails(bed, "env list", 1, "server_failed");
        let message = failed_start["error"].as_str().unwrap();
        assert!(message.contains("no-such-runtime") && !message.contains("error: ["), "{message}");
        assert_eq!(assert_fails(bed, "doctor", 1, "host_check_failed")["ok"], false);

        bed.variables.extend([("BERTH_URL", url), ("BERTH_TOKEN", token)]);
        assert_fails(bed, "env list", 1, "server_unreachable");
    });
}

#[test]
fn the_result_of_a_failed_turn_has_its_error_and_code() {
    sealed(|bed| {
        bed.start(&[]);
        let succeeded = bed.json("run --agent shell true");
        assert_eq!(json!([succeeded["error"], succeeded["code"]]), json!([null, null]));
        let id = succeeded["session_id"].as_str().unwrap();
        assert_eq!(assert_fails(bed, "send last false", 1, "command_failed")["session_id"], id);

        let sleeping = bed.start_turn("send last", "sleep 1001");
        bed.await_process("sleep 1001");
        bed.berth("session archive last").ok();
        let lost = Output::wait(sleeping).json();
        assert_eq!(lost["code"], bed.events(id, "turn_lost")[0]["code"], "{lost}");
        assert_eq!(assert_fails(bed, "--cloud last -p true", 1, "session_archived")["ok"], false);

        bed.environment("--agent shell", "false");
        let failed = bed.berth("run -e e true --output-format json");
        let code = "setup_script_failed";
        assert_eq!(failed.json()["code"], code, "{failed:#?}");
        failed.fails_with(&format!("error: [{code}] ")).fails_with("berth env update e");
        assert!(bed.berth("session events last").ok().contains(&format!("] failed [{code}] ")));
    });
}
