//! Monorepos, and checkouts that are large or hostile.

use super::*;

#[test]
fn a_workspace_is_one_project() {
    let member = ("packages/a/package.json", PACKAGE.1);
    let pnpm = [("package.json", "{}"), ("pnpm-workspace.yaml", "packages: ['*/*']"), member];
    assert_eq!((&*setup(&pnpm), &*check(&pnpm)), ("pnpm install", "pnpm --recursive test"));
    assert_eq!(found(&pnpm).cache_key_files, ["*/package.json", "package.json"]);
    let npm = [("package.json", r#"{"workspaces": ["packages/*"]}"#), member];
    assert_eq!(check(&npm), "npm test --workspaces --if-present");
    for (root, inner) in [
        (("Cargo.toml", "[workspace]"), "app/Cargo.toml"),
        (("go.work", "go 1.22"), "api/go.mod"),
        (("pom.xml", ""), "web/pom.xml"),
    ] {
        assert_eq!(found(&[root, (inner, "")]).summary.len(), 1, "{inner}");
    }
}

#[test]
fn several_ecosystems_in_subfolders_are_all_set_up() {
    let checkout = [
        (".nvmrc", "22"),
        ("backend/requirements.txt", "pytest"),
        ("backend/test_a.py", ""),
        ("my web/package.json", PACKAGE.1),
        ("my web/package-lock.json", ""),
        ("services/old/package.json", PACKAGE.1),
        ("services/old/.nvmrc", "18"),
        ("examples/a/package.json", PACKAGE.1),
        ("docs/requirements.txt", ""),
        ("too/far/down/go.mod", ""),
    ];
    let old = "cd services/old && export PATH=~/.tools/node18/bin:$PATH";
    assert_eq!(
        setup(&checkout),
        format!(
            "(cd backend && python3 -m venv .venv && .venv/bin/pip install --quiet -r \
             requirements.txt); conda node22 nodejs=22; export PATH=~/.tools/node22/bin:$PATH; (cd \
             'my web' && npm ci); conda node18 nodejs=18; ({old} && npm install \
             --no-package-lock); source backend/.venv/bin/activate"
        )
    );
    assert_eq!(
        check(&checkout),
        format!(
            "(cd backend && python -m pytest) && (cd 'my web' && npm test) && ({old} && npm test)"
        )
    );
}

#[test]
fn below_a_project_with_tests_only_parts_of_the_product_count() {
    let below = |root: &str| {
        let checkout = [
            ("package.json", root),
            ("client/package.json", PACKAGE.1),
            ("perf/package.json", PACKAGE.1),
        ];
        found(&checkout).summary.len()
    };
    assert_eq!([below(PACKAGE.1), below(r#"{"dependencies": {"husky": "9"}}"#)], [2, 3]);
}

#[test]
fn two_virtualenvs_are_each_active_only_for_their_own_tests() {
    let checkout = [("a/setup.py", ""), ("a/test.py", ""), ("b/requirements.txt", "")];
    assert!(!setup(&checkout).contains("activate"));
    assert_eq!(check(&checkout), "(cd a && source .venv/bin/activate && python -m pytest)");
}

#[test]
fn another_repository_is_installed_but_does_not_choose_the_toolchain_or_the_check() {
    let other = files(&[PACKAGE, (".nvmrc", "18")]).located_at("/workspace/a/b".into());
    let found = detect(&files(&[PACKAGE]), &[other], Target::DefaultImage);
    assert_eq!(
        shorten(&found),
        "npm install --no-package-lock; conda node18 nodejs=18; (cd /workspace/a/b && export \
         PATH=~/.tools/node18/bin:$PATH && npm install --no-package-lock)"
    );
    assert_eq!(found.check.unwrap(), "npm test");
}

#[test]
fn a_repository_of_very_many_projects_stays_within_an_environments_limits() {
    let paths: Vec<_> = (0..500).map(|n| format!("services/s{n:03}/go.mod")).collect();
    let found = found(&paths.iter().map(|path| (path.as_str(), "go 1.22")).collect::<Vec<_>>());
    assert_eq!(
        (found.summary.len(), &found.cache_key_files[..]),
        (50, &["*go.mod".to_owned()][..])
    );
    assert!(found.warnings[0].starts_with("services/s050 and any later projects are left out"));
    assert_eq!(found.setup_script().matches("micromamba create").count(), 1);
}

#[test]
fn damaged_files_never_panic_or_put_a_control_character_in_a_command() {
    let samples = [
        (
            "package.json",
            r#"{"packageManager": "pnpm@9.1.0", "engines": {"node": "^18 || 20 - 22"}, "workspaces": []}"#,
        ),
        (
            "pyproject.toml",
            "[build-system]\n[project]\nrequires-python = '~=3.9'\n[dependency-groups]\n\"c\\ri\" = ['pytest']",
        ),
        ("tox.ini", "[testenv]\ndeps = a\n  -rb\nextras = c"),
        (".tool-versions", "nodejs lts/-2\njava temurin-1.8\nrust nightly"),
        ("Gemfile", "ruby '~> 3.1', '>= 3.1.4'"),
        ("go.mod", "go 1.22.1\ntoolchain go1.23rc1"),
        ("build.gradle", "sourceCompatibility = JavaVersion.VERSION_1_8"),
        ("compose.yaml", "services: {a: {image: b, depends_on: [a], volumes: ['.:/c']}}"),
    ];
    let mut random = fastrand::Rng::with_seed(19);
    for _ in 0..300 {
        let mut damage = |(path, text): (&str, &str)| {
            let mut bytes = text.as_bytes().to_vec();
            for _ in 0..random.usize(..3) {
                let at = random.usize(..bytes.len());
                bytes[at] =
                    if random.bool() { random.u8(..) } else { b"09.|<'\n "[random.usize(..8)] };
            }
            (path.to_owned(), bytes)
        };
        let found = detect(&files_of(samples.map(&mut damage).into()), &[], Target::DefaultImage);
        let script = found.setup_script();
        assert!(!script.contains(|c: char| c.is_control() && c != '\n'), "{script:?}");
    }
}
