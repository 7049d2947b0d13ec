//! uv, Poetry, Pipenv and pip. Each installs into the virtualenv `.venv`.

mod test_needs;

use serde_json::Value;

use self::test_needs::TestNeeds;
use crate::files::{Folder, strings};
use crate::pins;
use crate::projects::Project;
use crate::script::{Step, quote};
use crate::toolchain::{Target, Tool, Toolchain, Toolchains, Wanted};
use crate::version::Version;

/// What every package manager's commands are made from.
struct Python<'a> {
    folder: Folder<'a>,
    pyproject: Value,
    needs: TestNeeds,
    toolchain: Toolchain,
    target: Target<'a>,
}

pub(super) fn read(folder: Folder, toolchains: &mut Toolchains) -> Option<Project> {
    let pyproject = folder.toml("pyproject.toml").unwrap_or_default();
    let is_declared = pyproject["project"].is_object();
    let has_requirements = ["requirements.txt", "requirements/base.txt", "requirements-dev.txt"]
        .iter()
        .any(|name| folder.has(name));
    let uv = &pyproject["tool"]["uv"];
    let build: fn(Python) -> Project = if folder.has("uv.lock") {
        |python| python.with_uv()
    } else if folder.has("poetry.lock") || pyproject["tool"]["poetry"].is_object() {
        |python| python.with_poetry()
    } else if uv["workspace"].is_object() || uv["sources"].is_object() {
        |python| python.with_uv()
    } else if folder.has("Pipfile") && !has_requirements {
        |python| python.with_pipenv()
    } else if has_requirements || is_package(folder, &pyproject) {
        |python| python.with_pip()
    } else if is_declared {
        // pip can install a project's dependencies only by building the project.
        |python| python.with_uv()
    } else {
        return None;
    };
    let toolchain = toolchains.choose(Tool::Python, &wanted(folder, &pyproject));
    let needs = TestNeeds::of(folder, &pyproject);
    Some(build(Python { folder, pyproject, needs, toolchain, target: toolchains.target }))
}

fn is_package(folder: Folder, pyproject: &Value) -> bool {
    let is_declared = pyproject["project"].is_object();
    folder.has("setup.py")
        || (pyproject["build-system"].is_object()
            && (is_declared || folder.has("setup.cfg") || pyproject["tool"]["flit"].is_object()))
        || (is_declared
            && (pyproject["tool"]["setuptools"].is_object() || folder.has_folder("src")))
}

fn wanted(folder: Folder, pyproject: &Value) -> Wanted {
    let manifests: String = ["pyproject.toml", "setup.cfg", "setup.py", "Pipfile"]
        .iter()
        .filter_map(|name| folder.text(name))
        .collect();
    let legacy = regex!(r#"(?m)^\s*(?:python_requires|python_version)\s*=\s*['"]?([^'"\n#]+)"#);
    let in_legacy_file = ["setup.cfg", "setup.py", "Pipfile"].iter().find_map(|name| {
        // In setup.cfg, `python_version` is a setting of mypy.
        let text = folder.text(name)?;
        let found =
            legacy.captures_iter(&text).find(|it| *name == "Pipfile" || it[0].contains("requires"));
        found.map(|found| found[1].to_owned())
    });
    let runtime = folder.text("runtime.txt");
    let declared = runtime
        .as_deref()
        .or(pyproject["project"]["requires-python"].as_str())
        .or(pyproject["tool"]["poetry"]["dependencies"]["python"].as_str())
        .or(in_legacy_file.as_deref())
        .and_then(|text| pins::parse(Tool::Python, text));
    // Python removes things in each release, and old packages have no wheels for a new one.
    let classified =
        regex!(r"Programming Language :: Python :: (3\.\d+)").captures_iter(&manifests);
    let last_tested = classified.filter_map(|found| Version::parse(&found[1])).max();
    let last_tested = last_tested.filter(|last| Some(*last) < Tool::Python.preferred());
    let known = pins::in_dockerfile(folder, Tool::Python)
        .or(last_tested.map(|last| last.max(Version::new(&[3, 9]))));
    pins::toolchain(folder, Tool::Python).or(declared).unwrap_or_else(Wanted::any).favouring(known)
}

/// The flag before each value.
fn flags(flag: &str, values: &[String]) -> String {
    values.iter().map(|value| format!(" {flag} {}", quote(value))).collect()
}

impl Python<'_> {
    fn interpreter(&self) -> String {
        let folder = self.toolchain.folder.as_ref();
        folder.map_or("python3".into(), |folder| format!("{folder}/bin/python"))
    }

    fn create_venv(&self) -> String {
        format!("{} -m venv .venv", self.interpreter())
    }

    fn project(&self, manager: &'static str, key_files: &[&str]) -> Project {
        Project::new(self.folder, manager, self.toolchain.clone(), key_files)
    }

    fn lockfile_or_pyproject(&self, lockfile: &'static str) -> &'static str {
        if self.folder.has(lockfile) { lockfile } else { "pyproject.toml" }
    }

    fn install_uv(&self) -> Vec<Step> {
        let pinned =
            pins::package_manager(self.folder, "uv").map(|version| format!("=={version}.*"));
        let required = self.pyproject["tool"]["uv"]["required-version"].as_str().map(|range| {
            let is_bare = range.starts_with(|c: char| c.is_ascii_digit());
            format!("{}{range}", if is_bare { "==" } else { "" })
        });
        let version = pinned.or(required.filter(|it| regex!(r"^[\d<>=!~.,* ]+$").is_match(it)));
        let is_needed = version.is_some() || self.target.version_of("uv").is_none();
        let spec = quote(&format!("uv{}", version.unwrap_or_default()));
        Vec::from_iter(
            is_needed.then(|| Step::run(format!("python3 -m pip install --quiet --user {spec}"))),
        )
    }

    /// Installs a package manager apart from the project's own packages.
    fn install_tool(&self, name: &str, version: Option<String>) -> Vec<Step> {
        let pinned = pins::package_manager(self.folder, name).map(|it| format!("=={it}.*"));
        let version = pinned.or(version);
        if version.is_none() && self.target.version_of(name).is_some() {
            return Vec::new();
        }
        let spec = quote(&format!("{name}{}", version.unwrap_or_default()));
        let install = Step::run(format!("uv tool install --quiet {spec}"));
        self.install_uv().into_iter().chain([install]).collect()
    }

    /// `run` goes before a program of the virtualenv.
    fn check(&self, run: &str, has_pytest: bool) -> Option<String> {
        let folder = self.folder;
        if !test_needs::has_tests(folder) {
            None
        } else if has_pytest && folder.has_folder("src") {
            Some(format!("{run}pytest"))
        } else if has_pytest {
            // This form can import the code beside it.
            Some(format!("{run}python -m pytest"))
        } else if folder.has("manage.py") {
            Some(format!("{run}python manage.py test"))
        } else if folder.has_folder("tests") && !folder.has("tests/__init__.py") {
            Some(format!("{run}python -m unittest discover -s tests"))
        } else {
            Some(format!("{run}python -m unittest"))
        }
    }

    fn with_uv(self) -> Project {
        let uv = &self.pyproject["tool"]["uv"];
        let frozen = if self.folder.has("uv.lock") { " --frozen" } else { "" };
        let is_workspace = uv["workspace"].is_object();
        let mut groups = self.needs.groups.clone();
        groups.retain(|group| match &uv["default-groups"] {
            Value::Null => group != "dev",
            default => !strings(default).any(|it| it == group || it == "all"),
        });
        let mut sync = format!("uv sync{frozen}");
        if is_workspace {
            sync += " --all-packages";
        }
        sync += &(flags("--group", &groups) + &flags("--extra", &self.needs.extras));
        if self.toolchain.folder.is_some() {
            sync += &format!(" --python {}", self.interpreter());
        }
        let key_file = self.lockfile_or_pyproject("uv.lock");
        let has_pytest = self.folder.mentions(key_file, "\"pytest");
        Project {
            tools: self.install_uv(),
            rescue: Some(format!("{sync} --no-install-workspace")),
            install: vec![sync],
            check: self.check(&format!("uv run{frozen} "), has_pytest),
            is_workspace,
            ..self.project("uv", &[key_file])
        }
    }

    fn with_poetry(self) -> Project {
        let (folder, poetry) = (self.folder, &self.pyproject["tool"]["poetry"]);
        let mut optional = self.needs.groups.clone();
        optional.retain(|group| poetry["group"][group.as_str()]["optional"] == true);
        let mut install = "poetry install --no-interaction".to_owned();
        install += &(flags("--with", &optional) + &flags("--extras", &self.needs.extras));
        // Poetry fails if an application, which has no package, does not say so.
        let name = self.pyproject["project"]["name"].as_str().or(poetry["name"].as_str());
        let module = name.unwrap_or_default().to_lowercase().replace(['-', '.'], "_");
        let has_module = [module.clone(), format!("src/{module}")]
            .iter()
            .any(|path| folder.has_folder(path) || folder.has(&format!("{path}.py")));
        let without_root = format!("{install} --no-root");
        let has_root =
            has_module || poetry["packages"].is_array() || poetry["package-mode"] == false;
        // Another major version would rewrite the lockfile, or find it out of date.
        let is_old = folder.mentions("poetry.lock", "generated by poetry 1.");
        let key_file = self.lockfile_or_pyproject("poetry.lock");
        Project {
            tools: self.install_tool("poetry", is_old.then(|| "<2".into())),
            install: vec![
                self.create_venv(),
                if has_root { install } else { without_root.clone() },
            ],
            rescue: has_root.then_some(without_root),
            check: self.check("poetry run ", folder.mentions(key_file, "pytest")),
            ..self.project("Poetry", &[key_file])
        }
    }

    fn with_pipenv(self) -> Project {
        let is_locked = self.folder.has("Pipfile.lock");
        let install =
            if is_locked { "pipenv sync --dev" } else { "pipenv install --dev --skip-lock" };
        Project {
            tools: self.install_tool("pipenv", None),
            install: vec![self.create_venv(), install.into()],
            check: self.check("", self.folder.mentions("Pipfile", "pytest")),
            ..self.project("Pipenv", &[if is_locked { "Pipfile.lock" } else { "Pipfile" }])
        }
    }

    fn with_pip(self) -> Project {
        let (folder, needs) = (self.folder, &self.needs);
        let main = folder.first_of(&["requirements.txt", "requirements/base.txt"]);
        let mut files: Vec<_> = main.into_iter().map(str::to_owned).collect();
        files.extend(needs.files.iter().filter(|file| Some(file.as_str()) != main).cloned());
        let mut key_files = vec!["pyproject.toml", "setup.cfg", "setup.py"];
        key_files.extend(files.iter().map(String::as_str));
        let mentions_pytest = |name: &&str| folder.mentions(name, "pytest");
        // pytest also runs the tests of unittest, but not those of Django.
        let uses_pytest = !folder.has("manage.py") || key_files.iter().any(mentions_pytest);
        let gets_pytest =
            needs.lists_pytest || files.iter().any(|file| mentions_pytest(&file.as_str()));
        let mut packages = needs.packages.clone();
        if uses_pytest && !gets_pytest && test_needs::has_tests(folder) {
            packages.push("pytest".into());
        }

        let pip = |arguments: String| format!(".venv/bin/pip install --quiet{arguments}");
        let mut install = vec![self.create_venv()];
        install.extend((!needs.groups.is_empty()).then(|| pip(" 'pip>=25.1'".into())));
        // By themselves, because one hash in them makes pip ask for a hash of everything.
        install.extend((!files.is_empty()).then(|| pip(flags("-r", &files))));
        let mut for_tests = flags("--group", &needs.groups);
        for_tests.extend(packages.iter().map(|package| format!(" {}", quote(package))));
        let mut rescue = None;
        if is_package(folder, &self.pyproject) {
            let extras = needs.extras.join(",");
            let own = if extras.is_empty() { ".".into() } else { quote(&format!(".[{extras}]")) };
            install.push(pip(format!(" -e {own}{for_tests}")));
            rescue = (!for_tests.is_empty()).then(|| pip(for_tests));
        } else if !for_tests.is_empty() {
            install.push(pip(for_tests));
        }
        let mut project = self.project("pip", &key_files);
        if folder.has_folder("requirements") {
            // These files include each other.
            let start = folder.path_of("requirements/");
            project.key_files.retain(|file| !file.starts_with(&start));
            project.key_files.push(format!("{start}*"));
        }
        Project { install, rescue, check: self.check("", uses_pytest), ..project }
    }
}
