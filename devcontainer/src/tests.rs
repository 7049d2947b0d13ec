//! Whole repositories, up to the point where a sandbox is needed.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;
use tempfile::TempDir;

use crate::definition::Definition;
use crate::image::Settings;
use crate::users::Account;
use crate::{Inspection, Operation, Request, container, features, inputs, metadata};

const FILE: &str = ".devcontainer/devcontainer.json";

struct Repository(TempDir);

impl Repository {
    fn with(files: &[(&str, &str)]) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        files.iter().for_each(|(name, text)| repository.write(name, text));
        repository
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn load(&self, path: &str) -> anyhow::Result<Definition> {
        let checkouts = vec![self.0.path().display().to_string()];
        let operation = Operation::Inspect;
        Definition::load(&Request { checkouts, path: path.into(), has_docker: false, operation })
    }

    fn error(&self) -> String {
        format!("{:#}", self.load(".").err().unwrap())
    }

    fn commit_and_inspect(&self) -> Inspection {
        let commit = "-c user.name=a -c user.email=a@a.test -c commit.gpgSign=false commit -qm.";
        for command in ["init -q", "add -A", commit] {
            inputs::git(self.0.path(), &command.split(' ').collect::<Vec<_>>()).unwrap();
        }
        inputs::inspect(&self.load(".").unwrap()).unwrap()
    }
}

#[test]
fn the_file_is_found_in_each_usual_place_and_read_as_people_save_it() {
    let text = "\u{feff}// c\r\n{\r\n \"image\": \"a//b\", /* d */ \"features\": null,\r\n}\r\n";
    for (file, setting) in [
        (FILE, "."),
        (".devcontainer.json", "."),
        (".devcontainer/only/devcontainer.json", "."),
        ("api/.devcontainer/devcontainer.json", "api"),
        ("ci/devcontainer.json", "ci"),
        ("ci/other.json", "ci/other.json"),
    ] {
        let definition = Repository::with(&[(file, text)]).load(setting).unwrap();
        assert_eq!(definition.file.to_str(), Some(file));
        assert_eq!(definition.config.image.as_deref(), Some("a//b"));
        assert_eq!(definition.substitution.workspace_folder.ends_with("/api"), setting == "api");
    }
}

#[test]
fn an_unusable_file_is_refused_with_its_cause() {
    for (text, cause) in [
        ("{\n\"image\": }", "line 2"),
        ("[]", "a JSON object"),
        (r#"{"postCreateCommand": 1}"#, "postCreateCommand: expected a string, a list"),
        (r#"{"build": {"dockerfile": "Absent"}}"#, "cannot read .devcontainer/Absent"),
        (r#"{"build": {"dockerfile": "../../x"}}"#, "outside the repository"),
        (r#"{"build": {"dockerfile": "Dockerfile", "target": "b"}}"#, "no stage b"),
        (r#"{"dockerComposeFile": "c.yml", "service": "a"}"#, "--docker"),
        (r#"{"features": {"fish": {}}}"#, "the feature \"fish\" must be"),
        (r#"{"features": {"./absent": {}}}"#, "absent/devcontainer-feature.json"),
    ] {
        let files = [(FILE, text), (".devcontainer/Dockerfile", "FROM a AS a")];
        let error = Repository::with(&files).error();
        assert!(error.contains(cause), "{error}");
    }
    assert!(Repository::with(&[]).error().contains("no devcontainer.json"));
    let two = [".devcontainer/a/devcontainer.json", ".devcontainer/b/devcontainer.json"];
    assert!(Repository::with(&two.map(|file| (file, "{}"))).error().contains(&two.join(", ")));
}

#[test]
fn the_image_is_built_again_only_for_what_the_build_reads() {
    let config = |command: &str, arg: &str| {
        let build = json!({"dockerfile": "Dockerfile", "context": "..", "args": {"A": arg}});
        json!({"build": build, "features": {"./f": {}}, "onCreateCommand": command}).to_string()
    };
    let dockerfile = "FROM a AS unused\nCOPY unused /\nFROM b\nCOPY pkg* link src /app/\n\
                      RUN --mount=source=bound,target=/b true";
    let repository = Repository::with(&[
        (FILE, config("a", "1").as_str()),
        (".devcontainer/Dockerfile", dockerfile),
        (".devcontainer/f/devcontainer-feature.json", "{}"),
        (".dockerignore", "src/ignored"),
    ]);
    symlink("linked", repository.0.path().join("link")).unwrap();
    repository.write("linked", "first");
    let mut last = repository.commit_and_inspect();
    for (file, text, changes_image, changes_inputs) in [
        ("README", "", false, false),
        ("unused", "", false, false),
        ("src/a", "", true, true),
        ("src/ignored", "", false, true),
        ("pkg.json", "", true, true),
        ("pkgs/deep/file", "", true, true),
        ("linked", "", true, true),
        ("bound", "", true, true),
        (".devcontainer/f/install.sh", "", true, true),
        (".devcontainer/devcontainer-lock.json", "{}", true, true),
        (".devcontainer/setup.sh", "", false, true),
        (FILE, config("b", "1").as_str(), false, true),
        (FILE, config("b", "2").as_str(), true, true),
    ] {
        repository.write(file, text);
        let checked = last.inputs.clone();
        let next = repository.commit_and_inspect();
        let listing = inputs::listing(repository.0.path(), &checked.paths).unwrap();
        let changes = (next.image != last.image, listing != checked.listing);
        assert_eq!(changes, (changes_image, changes_inputs), "{file}");
        last = next;
    }
}

#[test]
fn features_are_ordered_in_rounds_and_get_their_options() {
    let manifests = [
        ("a", json!({"installsAfter": ["./c", "./absent"]})),
        ("b", json!({"dependsOn": {"./d": {"x": 1}}, "options": {"version": {"default": "0"}}})),
        ("c", json!({"options": {"2-ways": {"default": true}, "other": {}}})),
        ("d", json!({})),
        ("loop", json!({"dependsOn": {"./loop": {}}})),
    ];
    let plan = |config: serde_json::Value| {
        let repository = Repository::with(&[(FILE, config.to_string().as_str())]);
        for (name, manifest) in &manifests {
            let file = format!(".devcontainer/{name}/devcontainer-feature.json");
            repository.write(&file, &manifest.to_string());
        }
        let features = features::plan_local(&repository.load(".").unwrap())?;
        anyhow::Ok(
            features.iter().map(|(id, options)| format!("{id} {options}")).collect::<String>(),
        )
    };
    let features = json!({"./a": {}, "./b": "1", "./c": {}, "./d": {}, "docker-in-docker": {}});
    let expected = "./c _WAYS=\"true\"\n./d ./d X=\"1\"\n./a ./b VERSION=\"1\"\n";
    assert_eq!(plan(json!({"features": features})).unwrap(), expected);
    let overridden =
        plan(json!({"features": features, "overrideFeatureInstallOrder": ["./b", "./d"]}));
    assert_eq!(overridden.unwrap(), "./d ./d X=\"1\"\n./b VERSION=\"1\"\n./c _WAYS=\"true\"\n./a ");
    assert!(plan(json!({"features": {"./loop": {}}})).unwrap_err().to_string().contains("circle"));
}

#[test]
fn settings_are_merged_and_what_reaches_for_the_host_is_named() {
    let config = json!({
        "containerEnv": {"A": 1, "B": "${localEnv:B:default}"},
        "remoteEnv": {"PATH": "${containerEnv:PATH}:/${containerEnv:A}", "GONE": null},
        "postCreateCommand": {"one": "a b", "two": ["c", "d e"], "none": ""},
        "forwardPorts": [3000, "db:5432"],
        "appPort": ["8000:80", 3000],
        "initializeCommand": "x",
        "runArgs": ["--gpus=all"],
        "mounts": ["source=${localEnv:HOME}/.ssh,target=/ssh,type=bind"],
    });
    let label = json!([
        {"id": "r.test/f/go", "capAdd": ["SYS_PTRACE"], "postCreateCommand": "first"},
        {"id": "r.test/f/docker-in-docker:2", "privileged": true},
        {"remoteUser": "dev", "containerEnv": {"A": "0", "C": "c"}},
    ]);
    let labels = json!({"devcontainer.metadata": label.to_string()});
    let image =
        json!({"config": {"Env": ["PATH=/bin", "GONE=1"], "User": "app", "Labels": labels}});
    let image = Settings::of_oci(&image);
    let definition = Repository::with(&[(FILE, config.to_string().as_str())]).load(".").unwrap();
    let (name, home) = ("dev".into(), "/home/dev".into());
    let user = Account { name, ids: Default::default(), home, shell: String::new() };
    let (entries, variables) = container::merge(&definition, &image, &user).unwrap();

    let expected = json!({
        "A": "1", "B": "default", "C": "c", "HOME": "/home/dev", "PATH": "/bin:/1", "USER": "dev",
    });
    assert_eq!(json!(variables), expected);
    let users = metadata::users(&entries, &definition, &image);
    assert_eq!((users.container.as_str(), users.remote.as_str()), ("app", "dev"));
    let steps = metadata::steps(&entries, "x", |entry| &entry.post_create_command);
    let steps: Vec<Vec<_>> =
        steps.iter().map(|it| it.iter().map(|it| &it.argv).collect()).collect();
    let expected = json!([[["/bin/sh", "-c", "first"]], [["/bin/sh", "-c", "a b"], ["c", "d e"]]]);
    assert_eq!(json!(steps), expected);
    let ports = json!(container::ports(&definition, &entries));
    assert_eq!(ports, json!([["", 3000], ["db", 5432], ["", 80]]));
    assert_eq!(
        container::refused(&definition, &entries).join(", "),
        "initializeCommand, runArgs (--gpus=all), capAdd (SYS_PTRACE) of the feature r.test/f/go, \
         mounts (/ssh), ${localEnv:B}"
    );
}
