//! The parts that touch a real folder, git or bash.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use super::*;
use crate::script::{Step, lenient};

fn run(folder: &Path, program: &str, arguments: &[&str]) {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).env_clear().env("HOME", folder);
    let output = command.env("PATH", "/usr/local/bin:/usr/bin:/bin").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn a_checkout_is_read_without_its_ignored_files_or_links_that_leave_it() {
    let top = tempfile::tempdir().unwrap();
    let root = top.path().join("app");
    fs::create_dir_all(root.join("ignored")).unwrap();
    run(&root, "git", &["init", "--quiet"]);
    for (path, text) in [
        ("../secret", "secret"),
        (".gitignore", "ignored"),
        ("ignored/go.mod", ""),
        ("version", "3.11"),
        ("pom.xml", ""),
        ("mvnw", ""),
    ] {
        fs::write(root.join(path), text).unwrap();
    }
    symlink("../secret", root.join(".nvmrc")).unwrap();
    symlink("version", root.join(".python-version")).unwrap();
    let found = detect(&Files::of_checkout(&root).unwrap(), &[], Target::DefaultImage);
    assert_eq!(found.summary, ["Maven, with Java 21", "Python 3.11"]);
    assert_eq!(found.check.unwrap(), "bash ./mvnw -B test");
    assert_eq!(
        found.warnings,
        [".nvmrc cannot be read, so it is ignored: it is not a file inside the checkout"]
    );
}

#[test]
fn a_folders_name_is_never_a_command_or_an_option() {
    let top = tempfile::tempdir().unwrap();
    for name in ["a'; touch owned; '", "$(touch owned)", "-P", "é b*"] {
        fs::create_dir(top.path().join(name)).unwrap();
        let found = found(&[(&format!("{name}/Cargo.toml"), "")]);
        for script in [found.setup_script(), lenient(&found.steps)] {
            fs::write(top.path().join("setup"), format!("cargo() {{ touch here; }}\n{script}"))
                .unwrap();
            run(top.path(), "bash", &["-eo", "pipefail", "setup"]);
            fs::remove_file(top.path().join(name).join("here")).unwrap();
        }
    }
    assert!(!top.path().join("owned").exists());
}

#[test]
fn a_lenient_script_goes_on_and_reports_what_failed() {
    let top = tempfile::tempdir().unwrap();
    let release = |exact: &str, nearest: &str| Step::Release {
        exact: exact.into(),
        nearest: nearest.into(),
        note: format!("used {nearest}"),
    };
    let steps = [
        Step::Run {
            command: "echo 'no way' >&2; false".into(),
            rescue: Some("touch rescued".into()),
        },
        release("true", "echo never"),
        release("false", "true"),
        release("false", "exit 2"),
        Step::Export("source missing".into()),
        Step::Export("export A=1".into()),
        Step::run("echo $A >last"),
    ];
    fs::write(top.path().join("setup"), lenient(&steps)).unwrap();
    run(top.path(), "bash", &["-eEo", "pipefail", "setup"]);
    let read = |name| fs::read_to_string(top.path().join(name)).unwrap();
    assert_eq!(
        read("setup.failures"),
        "$ echo 'no way' >&2; false\nno way\n\nThen this worked, so the rest is installed: touch \
         rescued\n$ exit 2\n\n"
    );
    assert_eq!([read("setup.notes"), read("rescued"), read("last")], ["used true\n", "", "1\n"]);
}
