//! Each package manager's commands.

use super::*;

const TEST: (&str, &str) = ("tests/test_a.py", "");

#[test]
fn a_lockfile_chooses_the_package_manager_and_its_version() {
    for (file, text, expected, test) in [
        ("package-lock.json", "", "npm ci", "npm test"),
        ("npm-shrinkwrap.json", "", "npm ci", "npm test"),
        ("pnpm-lock.yaml", "lockfileVersion: '9.0'", "pnpm install --frozen-lockfile", "pnpm test"),
        (
            "pnpm-lock.yaml",
            "lockfileVersion: '6.0'",
            "+pnpm@8; pnpm install --frozen-lockfile",
            "pnpm test",
        ),
        (
            "pnpm-lock.yaml",
            "lockfileVersion: 5.4",
            "+pnpm@7; pnpm install --frozen-lockfile",
            "pnpm test",
        ),
        ("yarn.lock", "# yarn lockfile v1", "yarn install --frozen-lockfile", "yarn test"),
        (
            "yarn.lock",
            "__metadata:\n  version: 6",
            "+@yarnpkg/cli-dist@3; yarn install --immutable",
            "yarn test",
        ),
        ("bun.lock", "", "+bun; bun install --frozen-lockfile", "bun run test"),
        ("bun.lockb", "", "+bun; bun install --frozen-lockfile", "bun run test"),
    ] {
        let found = found(&[PACKAGE, (file, text)]);
        assert_eq!(
            shorten(&found).replace("npm install --global --prefix ~/.local ", "+"),
            expected
        );
        assert_eq!((found.check.unwrap(), found.cache_key_files), (test.into(), vec![file.into()]));
    }
}

#[test]
fn the_manager_that_a_package_names_wins_over_a_stray_lockfile() {
    let with = |field: &str| {
        let package = format!(r#"{{"dependencies": {{"a": "1"}}, {field}}}"#);
        setup(&[("package.json", &package), ("package-lock.json", ""), ("yarn.lock", "")])
            .replace("npm install --global --prefix ~/.local ", "+")
    };
    for (field, expected) in [
        (r#""packageManager": "npm@10.2.0""#, "+npm@10.2.0; npm ci"),
        (r#""packageManager": "pnpm@9.1.0+sha512.ab""#, "+pnpm@9.1.0; pnpm install"),
        (r#""packageManager": "yarn@4.4.1""#, "+@yarnpkg/cli-dist@4.4.1; yarn install --immutable"),
        (r#""packageManager": "yarn@https://a.test/y.js""#, "yarn install --frozen-lockfile"),
        (r#""packageManager": "other@2""#, "yarn install --frozen-lockfile"),
        (
            r#""devEngines": {"packageManager": {"name": "pnpm", "version": "^9"}}"#,
            "+'pnpm@^9'; pnpm install",
        ),
    ] {
        assert_eq!(with(field), expected);
    }
}

#[test]
fn only_a_real_test_script_becomes_the_check() {
    let with = |scripts: &str| {
        let package = format!(r#"{{"dependencies": {{"a": "1"}}, "scripts": {{{scripts}}}}}"#);
        check(&[("package.json", &package)])
    };
    assert_eq!(with(r#""test": "echo \"Error: no test specified\" && exit 1""#), "");
    assert_eq!(with(r#""test:unit": "vitest""#), "npm run test:unit");
    assert_eq!(with(r#""test": "react-scripts test""#), "CI=true npm test");
    assert_eq!(check(&[("package.json", "{}"), ("bun.lock", ""), ("a.test.ts", "")]), "bun test");
    assert_eq!(found(&[("package.json", r#"{"type": "module"}"#)]).summary, [""; 0]);
}

#[test]
fn pip_gets_what_the_tests_need_wherever_that_is_listed() {
    let package = |more: &str| format!("[build-system]\n[project]\nname = 'a'\n{more}");
    let extras =
        package("[project.optional-dependencies]\ntests = ['pytest']\ndev = ['x']\ncli = []");
    let groups = package("[dependency-groups]\ndocs = []\nci = ['pytest']");
    let hatch = package("[tool.hatch.envs.test]\ndependencies = ['pytest>=8', 'trio']");
    let tox = "[tox]\n[testenv]\ndeps =\n  pytest  # runner\n\n  py39: old\n  -r{toxinidir}/\
               requirements/x.txt\ncommands = pytest\n[testenv:lint]\ndeps = ruff";
    let cases: &[(Checkout, &str)] = &[
        (&[("requirements.txt", "pytest"), TEST], "-r requirements.txt"),
        (&[("requirements.txt", "flask"), TEST], "-r requirements.txt; pytest"),
        (&[("requirements.txt", "flask")], "-r requirements.txt"),
        (
            &[("requirements.txt", ""), ("requirements-dev.txt", "pytest"), TEST],
            "-r requirements.txt -r requirements-dev.txt",
        ),
        (&[("pyproject.toml", &extras), TEST], "-e '.[tests]'"),
        (
            &[("pyproject.toml", &extras), ("tox.ini", "[testenv]\nextras = cli, gone")],
            "-e '.[tests,cli]'",
        ),
        (&[("pyproject.toml", &groups), TEST], "'pip>=25.1'; -e . --group ci"),
        (&[("pyproject.toml", &hatch), TEST], "-e . 'pytest>=8' trio"),
        (&[("setup.py", "extras_require={'testing': ['a']}"), TEST], "-e '.[testing]' pytest"),
        (
            &[("setup.py", ""), ("tox.ini", tox), ("requirements/x.txt", "")],
            "-r requirements/x.txt; -e . pytest",
        ),
    ];
    for (checkout, expected) in cases {
        assert_eq!(
            setup(checkout).replace(".venv/bin/pip install --quiet ", ""),
            format!("python3 -m venv .venv; {expected}; source .venv/bin/activate")
        );
    }
}

#[test]
fn python_tests_run_with_the_runner_that_is_installed() {
    let django = [("requirements.txt", "Django"), ("manage.py", ""), ("app/tests.py", "")];
    assert_eq!(check(&django), "python manage.py test");
    assert_eq!(check(&[("setup.py", ""), ("src/a.py", ""), TEST]), "pytest");
    assert_eq!(check(&[("requirements.txt", ""), TEST]), "python -m pytest");
    assert_eq!(
        check(&[("uv.lock", ""), TEST]),
        "uv run --frozen python -m unittest discover -s tests"
    );
    assert_eq!(check(&[("requirements.txt", "")]), "");
    assert_eq!(found(&[("pyproject.toml", "[tool.ruff]")]).summary, [""; 0]);
}

#[test]
fn uv_adds_only_the_groups_that_it_would_leave_out() {
    let sync = |pyproject: &str, pin: &str| {
        let script =
            setup(&[("pyproject.toml", pyproject), ("uv.lock", ""), (".python-version", pin)]);
        script.replace("; source .venv/bin/activate", "")
    };
    let groups = "[dependency-groups]\ndev = []\ntests = ['pytest']\n";
    assert_eq!(sync(groups, ""), "uv sync --frozen --group tests");
    assert_eq!(sync(&format!("{groups}[tool.uv]\ndefault-groups = 'all'"), ""), "uv sync --frozen");
    assert_eq!(sync("[tool.uv.workspace]", ""), "uv sync --frozen --all-packages");
    assert_eq!(
        sync("[tool.uv]\nrequired-version = '>=0.9'", "3.12"),
        "conda python3.12 python=3.12; python3 -m pip install --quiet --user 'uv>=0.9'; uv sync \
         --frozen --python ~/.tools/python3.12/bin/python"
    );
}

#[test]
fn poetry_is_the_version_that_wrote_the_lockfile() {
    let pyproject = "[tool.poetry]\nname = 'My-Lib'\n[tool.poetry.group.test]\noptional = true";
    let lockfile = "# This file is automatically @generated by Poetry 1.8.3\nname = \"pytest\"";
    let library =
        [("pyproject.toml", pyproject), ("poetry.lock", lockfile), ("my_lib/a.py", ""), TEST];
    assert_eq!(
        setup(&library),
        "uv tool install --quiet 'poetry<2'; python3 -m venv .venv; poetry install \
         --no-interaction --with test; source .venv/bin/activate"
    );
    assert_eq!(check(&library), "poetry run python -m pytest");
    assert!(setup(&library[..1]).contains(
        "poetry; python3 -m venv .venv; poetry install --no-interaction --with test --no-root"
    ));
}

#[test]
fn the_other_ecosystems_install_and_test() {
    let cases: &[(Checkout, &str, &str)] = &[
        (&[("Cargo.toml", "[package]")], "cargo fetch", "cargo test"),
        (
            &[("Cargo.toml", "[package]\n[workspace]\nmembers = []")],
            "cargo fetch",
            "cargo test --workspace",
        ),
        (&[("go.mod", "go 1.22")], "CC=gcc CXX=g++; go mod download", "go test ./..."),
        (&[("pom.xml", ""), ("mvnw", "")], "/lib/jvm; ./mvnw -B -q test-compile", "./mvnw -B test"),
        (&[("pom.xml", "")], "maven/bin:$PATH; mvn -B -q test-compile", "mvn -B test"),
        (
            &[("build.gradle", ""), ("gradlew", "")],
            "; ./gradlew --no-daemon -q testClasses",
            "./gradlew test",
        ),
        (&[("Gemfile", ""), ("spec/a_spec.rb", "")], "; bundle install", "bundle exec rspec"),
        (
            &[("Gemfile", ""), ("Rakefile", ""), ("test/a.rb", "")],
            "; bundle install",
            "bundle exec rake test",
        ),
    ];
    for (checkout, install, test) in cases {
        assert!(setup(checkout).ends_with(install), "{}", setup(checkout));
        assert_eq!(check(checkout), *test);
    }
}

#[test]
fn only_the_services_that_are_not_the_project_itself_are_started() {
    let compose = "x-common: &common {image: 'redis:7'}
services:
  db: {image: 'postgres:${V}', volumes: ['./init:/docker-entrypoint-initdb.d']}
  cache: {<<: *common, depends_on: [db]}
  app: {image: app, build: .}
  live: {image: node, volumes: ['./:/app']}
  front: {image: nginx, depends_on: {app: {condition: service_started}}}
  edge: {image: nginx, depends_on: [front]}
  router: {image: traefik, volumes: [{source: /var/run/docker.sock}]}
  debug: {image: adminer, profiles: [debug]}
  worker: {image: worker}
";
    let built = ("compose.override.yaml", "services: {worker: {build: .}}");
    let services =
        found(&[("compose.yaml", compose), built, (".env.example", "")]).services.unwrap();
    assert_eq!(services.pull, "cp .env.example .env\ndocker compose pull --quiet cache db\n");
    assert_eq!(services.start, "docker compose up --detach --wait cache db");
    let for_tests = found(&[("docker-compose.test.yml", "services: {db: {image: a}}")]);
    assert!(
        for_tests
            .services
            .unwrap()
            .start
            .starts_with("docker compose -f docker-compose.test.yml up")
    );
    assert_eq!(found(&[("compose.yaml", "services: {app: {build: .}}")]).services, None);
    assert!(found(&[("go.mod", "require example.test/testcontainers-go v1")]).uses_testcontainers);
}

#[test]
fn a_dev_container_is_found_with_its_need_of_docker() {
    let find = |path: &str, text: &str| {
        found(&[(path, text)]).devcontainer.map(|it| (it.path, it.needs_docker)).unwrap()
    };
    assert_eq!(find(".devcontainer.json", "{\n  // \"dockerComposeFile\": 1\n}"), (None, false));
    assert_eq!(
        find(".devcontainer/devcontainer.json", r#"{"dockerComposeFile": 1}"#),
        (None, true)
    );
    let deeper = ".devcontainer/go/devcontainer.json";
    assert_eq!(find(deeper, r#"{"a.test/docker-in-docker:2": {}}"#), (Some(deeper.into()), true));
}
