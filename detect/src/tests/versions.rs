//! Which toolchain a project gets.

use super::*;

#[track_caller]
fn title(checkout: Checkout) -> String {
    let found = found(checkout);
    assert_eq!(found.warnings, [""; 0], "{checkout:?}");
    found.summary[0].rsplit("with ").next().unwrap().to_owned()
}

#[test]
fn every_pin_file_and_alias_is_read() {
    for (file, text, expected) in [
        (".nvmrc", "22", "Node 22"),
        (".nvmrc", "# for CI\n\n  v20.11.1  # ours\n", "Node 20.11.1"),
        (".nvmrc", "lts/*", "Node 24"),
        (".nvmrc", "lts/-1", "Node 22"),
        (".nvmrc", "LTS/Iron", "Node 20"),
        (".nvmrc", "lts/krypton", "Node 24"),
        (".nvmrc", "node", "the newest Node"),
        (".node-version", "18.x", "Node 18"),
        (".python-version", "3.11.9 3.10.4\n3.9", "Python 3.11.9"),
        (".python-version", "cpython@3.12", "Python 3.12"),
        (".python-version", "3", "the image's Python"),
        (".ruby-version", "ruby-3.3.6", "Ruby 3.3.6"),
        (".go-version", "1.23.4", "Go 1.23.4"),
        (".java-version", "1.8", "Java 8"),
        (".sdkmanrc", "# sdk\njava=17.0.9-tem\n", "Java 17"),
        ("rust-toolchain", "1.80.1", "Rust 1.80.1"),
        ("rust-toolchain.toml", "[toolchain]\nchannel = '1.85'", "Rust 1.85"),
        ("rust-toolchain.toml", "[toolchain]\nchannel = 'stable'", "the newest Rust"),
        (
            "rust-toolchain",
            "[toolchain]\nchannel = 'nightly-2025-01-02'",
            "Rust nightly-2025-01-02",
        ),
        (".tool-versions", "nodejs\t20.9.0 18.0.0 # two", "Node 20.9.0"),
        (".tool-versions", "golang 1.22.5", "Go 1.22.5"),
        (".tool-versions", "java temurin-21.0.2+13.0.LTS", "Java 21"),
        (".tool-versions", "java graalvm-22.3.0+java17", "Java 17"),
        ("mise.toml", "[tools]\nnode = 'lts'", "Node 24"),
        ("mise.toml", "[tools]\nnode = 22", "Node 22"),
        (".mise.toml", "[tools]\npython = ['3.10', '3.11']", "Python 3.10"),
        (".config/mise.toml", "[tools]\n'core:go' = {version = 'prefix:1.21'}", "Go 1.21"),
    ] {
        assert_eq!(title(&[(file, text)]), expected, "{file}: {text}");
    }
}

#[test]
fn a_range_keeps_the_images_toolchain_or_gets_the_nearest_series() {
    for (range, expected) in [
        (">= 18", "the image's Node"),
        ("^20.19.0 || >=22.12.0", "the image's Node"),
        ("*", "the image's Node"),
        ("^18 || ^20", "Node 20"),
        (">=16 <24", "Node 22"),
        (">=24.5", "Node 24"),
        (">=25", "Node 26"),
        ("20.11.1", "Node 20.11.1"),
    ] {
        let package =
            format!(r#"{{"engines": {{"node": "{range}"}}, "scripts": {{"test": "x"}}}}"#);
        assert_eq!(title(&[("package.json", &package)]), expected, "{range}");
    }
    for (range, expected) in [
        (">=3.9", "the image's Python"),
        (">=3.9,<3.13", "Python 3.12"),
        ("~=3.10.0", "Python 3.10"),
        (">=3.14", "Python 3.14"),
    ] {
        let pyproject = format!("[project]\nrequires-python = '{range}'");
        assert_eq!(title(&[("pyproject.toml", &pyproject)]), expected, "{range}");
    }
}

#[test]
fn each_manifest_names_its_toolchain() {
    let wrapper = |url| ("gradle/wrapper/gradle-wrapper.properties", url);
    let classified = "setup(classifiers=['Programming Language :: Python :: 3.9', 'Programming \
                      Language :: Python :: 3.11'])";
    let cases: &[(Checkout, &str)] = &[
        (
            &[("package.json", r#"{"volta": {"node": "18.19.0"}, "workspaces": []}"#)],
            "Node 18.19.0",
        ),
        (&[PACKAGE, ("Dockerfile", "FROM --platform=x node:20-alpine AS a")], "Node 20"),
        (&[PACKAGE, ("Dockerfile", "FROM node:20"), (".nvmrc", "22")], "Node 22"),
        (&[("pyproject.toml", "[tool.poetry.dependencies]\npython = '~3.11'")], "Python 3.11"),
        (&[("requirements.txt", ""), ("runtime.txt", "python-3.10.4\n")], "Python 3.10.4"),
        (&[("Pipfile", "[requires]\npython_version = \"3.9\"")], "Python 3.9"),
        (&[("setup.py", classified)], "Python 3.11"),
        (&[("setup.py", ""), ("setup.cfg", "[mypy]\npython_version = 3.8")], "the image's Python"),
        (&[("go.mod", "module a\n\ngo 1.22.3\n")], "Go 1.22"),
        (&[("go.mod", "module a\ngo 1.22\ntoolchain go1.23.4\n")], "Go 1.23.4"),
        (&[("go.mod", "module a\ngo 1.12\n")], "the newest Go"),
        (&[("Cargo.toml", "[package]\nrust-version = '1.60'")], "the image's Rust"),
        (&[("Cargo.toml", "[workspace.package]\nedition = '2024'")], "the newest Rust"),
        (&[("pom.xml", "<version>1</version><java.version>17</java.version>")], "Java 17"),
        (&[("pom.xml", "<!-- <source>21</source> --><source>1.8</source>")], "Java 8"),
        (&[("pom.xml", "<maven.compiler.release>8</maven.compiler.release>")], "Java 11"),
        (&[("pom.xml", "")], "Java 21"),
        (&[("build.gradle.kts", "kotlin { jvmToolchain(17) }")], "Java 17"),
        (&[("build.gradle", "sourceCompatibility = '1.8'"), wrapper("gradle-9.1-bin")], "Java 17"),
        (&[("build.gradle", ""), wrapper("gradle-6.8.3-all.zip")], "Java 11"),
        (&[("Gemfile", "ruby '3.2.2'\n")], "Ruby 3.2.2"),
        (&[("Gemfile", "ruby \">= 3.0\", \"< 3.3\"\n")], "Ruby 3.2"),
        (&[("Gemfile", ""), ("Gemfile.lock", "RUBY VERSION\n   ruby 3.1.4p223\n")], "Ruby 3.1"),
    ];
    for (checkout, expected) in cases {
        assert_eq!(title(checkout), *expected, "{checkout:?}");
    }
}

#[test]
fn a_release_that_conda_forge_may_lack_has_its_series_to_fall_back_on() {
    assert_eq!(
        setup(&[(".nvmrc", "20.11.1")]),
        "conda node20.11.1 nodejs=20.11.1 || conda node20.11.1 nodejs=20; export \
         PATH=~/.tools/node20.11.1/bin:$PATH"
    );
    assert!(
        setup(&[("Cargo.toml", "package.rust-version = '1.90'")]).contains("rust 'rust>=1.90'")
    );
}

#[test]
fn a_machine_keeps_the_toolchain_that_it_has_if_that_meets_the_pin() {
    let ask = |program: &str| (program == "node").then(|| "22.4.0".to_owned());
    let script =
        |checkout: Checkout| shorten(&detect(&files(checkout), &[], Target::Machine(&ask)));
    assert_eq!(script(&[PACKAGE, (".nvmrc", "22")]), "npm install --no-package-lock");
    assert!(script(&[PACKAGE, (".nvmrc", "22.5.0")]).starts_with("conda node22.5.0"));
    assert!(script(&[("requirements.txt", "")]).starts_with("conda python3.13 python=3.13"));
}

#[test]
fn what_cannot_be_followed_is_named_and_the_rest_goes_on() {
    let found = found(&[
        PACKAGE,
        (".nvmrc", "$(reboot)"),
        (".tool-versions", "terraform 1.9.0\npnpm 9.1.0"),
        ("Cargo.toml", "[package]\nname = "),
    ]);
    assert_eq!(found.summary, ["npm, with the image's Node"]);
    let [cargo, node, other] = &found.warnings[..] else { panic!("{:?}", found.warnings) };
    assert!(cargo.starts_with("Cargo.toml cannot be read") && cargo.ends_with("line 2"), "{cargo}");
    assert_eq!(node, r#".nvmrc is ignored: "$(reboot)" is not a version of Node."#);
    assert_eq!(other, ".tool-versions names terraform, which berth does not install.");
}
