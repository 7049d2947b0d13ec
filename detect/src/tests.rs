//! Whole detections, of checkouts that are in memory.

mod ecosystems;
mod layout;
mod running;
mod versions;

use std::collections::BTreeMap;

use crate::{DECIDING_FILES, Detection, Files, Target, detect};

type Checkout<'a> = &'a [(&'a str, &'a str)];

/// A package with a dependency and tests.
const PACKAGE: (&str, &str) =
    ("package.json", r#"{"dependencies": {"a": "1"}, "scripts": {"test": "jest"}}"#);

fn files_of(all: BTreeMap<String, Vec<u8>>) -> Files {
    let paths: Vec<_> = all.keys().cloned().collect();
    let read = move |path: &str| {
        // Otherwise a change to the file would leave an outdated snapshot in use.
        assert!(decides(path) || path.contains("devcontainer"), "{path} is not a deciding file");
        Ok(all[path].clone())
    };
    Files::new(paths.iter().map(String::as_str), Box::new(read))
}

fn decides(path: &str) -> bool {
    static PATTERN: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
        let names = DECIDING_FILES.replace('.', r"\.").replace('*', "[^/]*").replace(' ', "|");
        regex_lite::Regex::new(&format!("^([^/]+/){{0,2}}({names})$")).unwrap()
    });
    PATTERN.is_match(path)
}

fn files(checkout: Checkout) -> Files {
    files_of(
        checkout.iter().map(|(path, text)| (path.to_string(), text.as_bytes().into())).collect(),
    )
}

/// What `berth init` finds. It must be the same for the files as Windows saves them.
#[track_caller]
fn found(checkout: Checkout) -> Detection {
    let clean = detect(&files(checkout), &[], Target::DefaultImage);
    let encodings: [fn(&str) -> Vec<u8>; 2] =
        [|text| text.into(), |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let save = |text: &str| encode(&format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n")));
        let saved = checkout.iter().map(|(path, text)| (path.to_string(), save(text))).collect();
        let other = detect(&files_of(saved), &[], Target::DefaultImage);
        assert_eq!((&other.steps, &other.check), (&clean.steps, &clean.check));
    }
    clean
}

/// The setup script on one line, with micromamba's flags left out.
#[track_caller]
fn setup(checkout: Checkout) -> String {
    shorten(&found(checkout))
}

fn shorten(found: &Detection) -> String {
    let script = found.setup_script().replace("  # if that release is missing", "");
    let script = script.replace("micromamba create -qy -c conda-forge -p ~/.tools/", "conda ");
    let is_shown =
        |line: &&str| !line.starts_with("micromamba clean") && !line.starts_with("rm -f");
    script.replace("||\n ", "||").lines().filter(is_shown).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(checkout: Checkout) -> String {
    found(checkout).check.unwrap_or_default()
}
