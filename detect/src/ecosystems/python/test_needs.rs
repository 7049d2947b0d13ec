//! What a Python project's tests need besides the project. There is no standard place for that.

use serde_json::Value;

use crate::files::{Folder, keys, strings};

/// The names of lists for tests. Only a project that has none gets those of the second row, which
/// also have linters and the tools for its documentation.
const NAMES: [&[&str]; 2] =
    [&["test", "tests", "testing"], &["dev", "develop", "development", "local"]];

#[derive(Default)]
pub(super) struct TestNeeds {
    /// The project's optional dependencies.
    pub(super) extras: Vec<String>,
    pub(super) groups: Vec<String>,
    /// Requirements files.
    pub(super) files: Vec<String>,
    /// Requirements that only a test runner's settings have.
    pub(super) packages: Vec<String>,
    /// Whether these are known to bring pytest.
    pub(super) lists_pytest: bool,
}

pub(super) fn has_tests(folder: Folder) -> bool {
    let is_test = |name: &str| {
        let file = name.rsplit('/').next().unwrap_or(name);
        let in_folder = name.starts_with("tests/") || name.starts_with("test/");
        file.ends_with(".py")
            && (in_folder || file.starts_with("test") || file.ends_with("_test.py"))
    };
    folder.names().any(is_test)
}

impl TestNeeds {
    pub(super) fn of(folder: Folder, pyproject: &Value) -> Self {
        let tool = &pyproject["tool"];
        let extras = [&pyproject["project"]["optional-dependencies"], &tool["poetry"]["extras"]];
        let groups = [&pyproject["dependency-groups"], &tool["poetry"]["group"]];
        let declares =
            |tables: [&Value; 2], name: &str| tables.iter().any(|it| !it[name].is_null());
        let setup: String =
            ["setup.cfg", "setup.py"].iter().filter_map(|it| folder.text(it)).collect();
        let in_setup = setup_extras(&setup);
        let has_extra = |name: &str| declares(extras, name) || in_setup.iter().any(|it| it == name);

        let mut needs = Self::default();
        for (row, names) in NAMES.into_iter().enumerate() {
            for name in names.iter().copied() {
                needs.extras.extend(has_extra(name).then(|| name.to_owned()));
                needs.groups.extend(declares(groups, name).then(|| name.to_owned()));
                needs
                    .files
                    .extend(requirements_files(name).into_iter().filter(|it| folder.has(it)));
                needs.add_requirements(folder, strings(&tool["pdm"]["dev-dependencies"][name]));
            }
            if row == 0 && needs.is_empty() {
                needs.add_requirements(
                    folder,
                    runner_setting(folder, tool, Kind::Requirements).iter(),
                );
                needs.groups = runner_setting(folder, tool, Kind::Groups);
                needs.groups.retain(|name| declares(groups, name));
            }
            if !needs.is_empty() {
                break;
            }
        }
        for name in runner_setting(folder, tool, Kind::Extras) {
            if has_extra(&name) && !needs.extras.contains(&name) {
                needs.extras.push(name);
            }
        }
        let lists_pytest = |tables: [&Value; 2], names: &[String]| {
            let mut lists = names.iter().flat_map(|name| tables.map(|table| &table[name.as_str()]));
            lists.any(|list| list.to_string().contains("pytest"))
        };
        needs.lists_pytest = lists_pytest(extras, &needs.extras)
            || lists_pytest(groups, &needs.groups)
            || needs.packages.iter().any(|package| package.starts_with("pytest"))
            || needs.files.iter().any(|file| folder.mentions(file, "pytest"));
        // The list with pytest has some other name, such as `ci`.
        for (tables, chosen) in [(groups, &mut needs.groups), (extras, &mut needs.extras)] {
            let mut names = tables.into_iter().flat_map(keys).map(str::to_owned);
            if !needs.lists_pytest
                && let Some(name) = names.find(|it| lists_pytest(tables, std::slice::from_ref(it)))
            {
                chosen.push(name);
                needs.lists_pytest = true;
            }
        }
        needs
    }

    fn is_empty(&self) -> bool {
        [&self.extras, &self.groups, &self.files, &self.packages].iter().all(|it| it.is_empty())
    }

    /// Takes packages and `-r FILE`, and leaves pip's other options.
    fn add_requirements(&mut self, folder: Folder, lines: impl Iterator<Item = impl AsRef<str>>) {
        for line in lines.take(100) {
            let line = line.as_ref().replace("{toxinidir}/", "");
            match line.strip_prefix("-r").map(str::trim) {
                Some(file) if folder.has(file) => self.files.push(file.into()),
                // Not tox's conditions and substitutions, such as `py39: x` and `{[base]deps}`.
                None if regex!(r"^\w[^:{\n]{0,200}$").is_match(&line) => self.packages.push(line),
                _ => {}
            }
        }
    }
}

fn requirements_files(name: &str) -> [String; 6] {
    [
        format!("requirements-{name}.txt"),
        format!("requirements_{name}.txt"),
        format!("{name}-requirements.txt"),
        format!("{name}_requirements.txt"),
        format!("requirements/{name}.txt"),
        format!("{name}/requirements.txt"),
    ]
}

/// The words that may be extras in `setup.cfg` and `setup.py`. pip only warns of a wrong one.
fn setup_extras(text: &str) -> Vec<String> {
    let has_extras = text.contains("extras_require");
    let key = regex!(r#"(?m)['"]([\w-]+)['"]\s*(?::|\]\s*=)|^([\w-]+)\s*="#);
    let found = key.captures_iter(text).take(if has_extras { 1000 } else { 0 });
    found.filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned())).collect()
}

#[derive(Clone, Copy)]
enum Kind {
    Requirements,
    Extras,
    Groups,
}

/// A list in the settings of tox's or Hatch's environment for tests.
fn runner_setting(folder: Folder, tool: &Value, kind: Kind) -> Vec<String> {
    let (in_tox, in_hatch): (_, &[&str]) = match kind {
        Kind::Requirements => ("deps", &["dependencies", "extra-dependencies"]),
        Kind::Extras => ("extras", &["features"]),
        Kind::Groups => ("dependency_groups", &["dependency-groups"]),
    };
    let mut values = ini_list(&folder.text("tox.ini").unwrap_or_default(), "[testenv]", in_tox);
    if !matches!(kind, Kind::Requirements) {
        values =
            values.iter().flat_map(|line| line.split(',')).map(|it| it.trim().into()).collect();
    }
    values.extend(strings(&tool["tox"]["env_run_base"][in_tox]).map(str::to_owned));
    let environments = &tool["hatch"]["envs"];
    let mut names = ["hatch-test", "test", "default"].into_iter();
    if let Some(name) = names.find(|name| keys(environments).any(|key| key == *name)) {
        let lists = in_hatch.iter().flat_map(|key| strings(&environments[name][*key]));
        values.extend(lists.map(str::to_owned));
    }
    values.truncate(100);
    values
}

/// The lines of a value in an INI file, which continues on indented lines.
fn ini_list(text: &str, section: &str, key: &str) -> Vec<String> {
    let lines = text.lines().skip_while(|line| line.trim() != section).skip(1);
    let mut lines = lines.take_while(|line| !line.starts_with('['));
    let Some(first) = lines.find_map(|line| line.strip_prefix(key)?.trim_start().strip_prefix('='))
    else {
        return Vec::new();
    };
    let rest = lines.take_while(|line| !line.starts_with(char::is_alphanumeric));
    let values = [first].into_iter().chain(rest).filter_map(|line| line.split('#').next());
    values.map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect()
}
