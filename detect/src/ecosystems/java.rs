//! Maven and Gradle.

use crate::files::Folder;
use crate::pins;
use crate::projects::Project;
use crate::script::Step;
use crate::toolchain::{Tool, Toolchains, Wanted, conda_install};
use crate::version::{Range, Version};

const GRADLE_FILES: [&str; 4] =
    ["build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts"];
const GRADLE_WRAPPER: &str = "gradle/wrapper/gradle-wrapper.properties";
const LONG_TERM: [u32; 5] = [8, 11, 17, 21, 25];

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let is_maven = folder.has("pom.xml");
    let (manager, program, wrapper, declared) = if is_maven {
        ("Maven", "mvn", "mvnw", maven_version(&folder.text("pom.xml")?))
    } else {
        folder.first_of(&GRADLE_FILES)?;
        ("Gradle", "gradle", "gradlew", gradle_version(folder))
    };
    let wanted = pins::toolchain(folder, Tool::Java).or(declared).unwrap_or_else(Wanted::any);
    let toolchain = toolchains.choose(Tool::Java, &wanted);
    let mut tools = Vec::new();
    if !folder.has(wrapper) && toolchains.target.version_of(program).is_none() {
        let package = manager.to_lowercase();
        let version = pins::package_manager(folder, &package);
        let version = version.map(|it| format!("={}", it.cut(2))).unwrap_or_default();
        // Its dependency is a JDK of any version.
        let spec = format!("{package}{version} --no-deps");
        tools.push(Step::run(conda_install(&format!("~/.tools/{package}"), &spec)));
        tools.push(Step::Export(format!("export PATH=~/.tools/{package}/bin:$PATH")));
    }
    let run = if folder.has(wrapper) { folder.script_command(wrapper) } else { program.into() };
    // Each tool's own command for fetching misses plugins, and modules of the same build.
    let (install, check, key_files) = if is_maven {
        (format!("{run} -B -q test-compile"), format!("{run} -B test"), vec!["pom.xml"])
    } else {
        let key_files =
            [&GRADLE_FILES[..], &[GRADLE_WRAPPER, "gradle/libs.versions.toml"]].concat();
        (format!("{run} --no-daemon -q testClasses"), format!("{run} test"), key_files)
    };
    let mut project = Project::new(folder, manager, toolchain, &key_files);
    for name in ["pom.xml", "build.gradle", "build.gradle.kts"] {
        let is_module = |path: &str| path.rsplit_once('/').is_some_and(|(_, last)| last == name);
        if key_files.contains(&name) && folder.names().any(is_module) {
            project.key_files.push(folder.path_of(&format!("*/{name}")));
        }
    }
    Some(Project {
        tools,
        install: vec![install],
        check: Some(check),
        is_workspace: true,
        ..project
    })
}

/// The first long-term JDK that can compile for this level of the language.
fn jdk_for(level: u32) -> Wanted {
    let major = LONG_TERM.into_iter().find(|major| *major >= level).unwrap_or(level);
    Wanted::Release(Version::new(&[major]))
}

fn maven_version(pom: &str) -> Option<Wanted> {
    let pom = regex!(r"(?s)<!--.*?-->").replace_all(pom, "");
    let setting = regex!(
        r"<(?:maven\.compiler\.|java\.|jdk\.)?(release|source|target|version)>\s*(?:1\.)?(\d{1,2})\s*</(\S)"
    );
    let level = |found: regex_lite::Captures| {
        // A bare `version` is that of a dependency.
        let level: u32 = found[2].parse().ok().filter(|_| &found[3] != "v")?;
        // JDK 8 has no `--release`.
        Some(if &found[1] == "release" { level.max(9) } else { level })
    };
    setting.captures_iter(&pom).filter_map(level).max().map(jdk_for)
}

fn gradle_version(folder: Folder) -> Option<Wanted> {
    let files = ["build.gradle", "build.gradle.kts", "app/build.gradle", "app/build.gradle.kts"];
    let build: String = files.iter().filter_map(|name| folder.text(name)).collect();
    let number = |pattern: &regex_lite::Regex| {
        pattern.captures_iter(&build).filter_map(|found| found[1].parse::<u32>().ok()).max()
    };
    let wrapper = folder.text(GRADLE_WRAPPER).unwrap_or_default();
    let gradle =
        regex!(r"gradle-(\d[\d.]*)").captures(&wrapper).and_then(|it| Version::parse(&it[1]));
    // The JDKs that each Gradle runs on.
    let (oldest, newest) = match gradle.as_ref().map_or(&[9][..], Version::numbers) {
        [0..=4, ..] => (8, 8),
        [5 | 6, ..] | [7, 0..=2, ..] => (8, 11),
        [7, ..] | [8, 0..=4, ..] => (8, 17),
        [8, ..] => (8, 21),
        _ => (17, 25),
    };
    let toolchain = number(regex!(r"(?:JavaLanguageVersion\.of|jvmToolchain)\(\s*(\d{1,2})\s*\)"));
    let level = number(regex!(
        r#"(?:source|target)Compatibility\s*=?\s*['"]?(?:JavaVersion\.VERSION_)?(?:1[._])?(\d{1,2})"#
    ));
    match (toolchain, level) {
        (Some(major), _) if major >= oldest => Some(Wanted::Release(Version::new(&[major]))),
        (Some(level), _) | (_, Some(level)) => Some(jdk_for(level.max(oldest))),
        _ => Range::parse(&format!("{oldest} - {newest}")).map(Wanted::Within),
    }
}
