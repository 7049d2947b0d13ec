//! Copies between real folders, and archives such as a hostile sandbox could send.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::Arc;

use berth_protocol::tunnel::{Layout, Skipped};
use berth_tree::TempTree;
use tar::EntryType;

use super::*;

struct Scratch(TempTree);

impl Scratch {
    fn new(script: &str) -> Self {
        let scratch = Self(TempTree::new_in(std::env::temp_dir()).unwrap());
        scratch.sh(script);
        scratch
    }

    fn sh(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        let output = bash.args(["-ec", script]).current_dir(self.0.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout.escape_ascii().to_string().replace("\\n", " ").trim_end().into()
    }

    fn pack(&self, from: &str, follow_link: bool) -> Result<Vec<u8>> {
        let (source, mut tar) =
            (Source { path: self.0.path().join(from), follow_link }, Vec::new());
        source.pack(&mut tar, &Progress::default()).map(|_| tar)
    }

    fn target(&self, layout: Layout, to: &str) -> Target {
        Target { path: self.0.path().join(to), layout, origin: Origin::Sandbox }
    }

    fn unpack(&self, mut tar: &[u8], layout: Layout, to: &str) -> Result<Skipped> {
        self.target(layout, to).unpack(&mut tar, &Progress::default())
    }

    fn copy(&self, from: &str, to: &str) -> Result<Skipped> {
        self.unpack(&self.pack(from, false)?, Layout::of(from.as_ref()), to)
    }
}

/// An archive of empty entries, with names that the tar library would refuse to write.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = Vec::new();
    for (kind, name, link) in entries {
        let mut stat = rustix::fs::stat("/").unwrap();
        stat.st_mode = 0o6777;
        header::write(&mut tar, *kind, (name.as_bytes(), link.as_bytes()), &stat, 0).unwrap();
    }
    tar.extend([0; 1024]);
    tar
}

#[test]
fn paths_follow_the_rules_of_docker_cp() {
    use ErrorCode::{CopyFailed, FileNotFound};
    for (from, to, expected) in [
        ("f", "out/new", Ok("out/new")),
        ("f", "out/new/", Err(FileNotFound)),
        ("f", "out/no/new", Err(FileNotFound)),
        ("f", "out/old", Ok("out/old")),
        ("f", "out/old/", Err(CopyFailed)),
        ("f", "out", Ok("out/f")),
        ("f/", "out", Err(CopyFailed)),
        ("f/.", "out", Err(CopyFailed)),
        ("missing", "out", Err(FileNotFound)),
        ("d", "out/new", Ok("out/new/g")),
        ("d", "out/new/", Ok("out/new/g")),
        ("d/.", "out/new", Ok("out/new/g")),
        ("d", "out/old", Err(CopyFailed)),
        ("d", "out", Ok("out/d/g")),
        ("d/", "out/.", Ok("out/d/g")),
        ("d/.", "out", Ok("out/g")),
        ("to-d/", "out", Ok("out/to-d/g")),
        ("f", "to-out/", Ok("out/f")),
        ("f", "to-out", Err(CopyFailed)),
        ("f", "out/pipe", Err(CopyFailed)),
        ("out/pipe", "out/new", Err(CopyFailed)),
    ] {
        let scratch = Scratch::new(
            "mkdir d out; echo new | tee f d/g; echo old >out/old; mkfifo out/pipe
             ln -s d to-d; ln -s out to-out",
        );
        let copied = scratch.copy(from, to).map(|_| scratch.sh("grep -rl -D skip new out"));
        assert_eq!(copied.as_deref().map_err(|failure| failure.code), expected, "{from} {to}");
    }
}

#[test]
fn modes_times_links_and_odd_names_arrive_and_gnu_tar_agrees() {
    let scratch = Scratch::new(
        r#"mkdir -p d/{empty,locked} gnu; cd d; long=$(printf 'é%.0s' {1..120})
           mkdir "$long"; echo a >"$long/$long"; ln "$long/$long" hard; ln -s "$long/$long" soft
           echo b >$'-new\nline \xff:*'; : >none; ln -s /nowhere broken; seq 200000 >big
           echo c >locked/run; chmod 751 locked/run; chmod 555 locked; touch -d 1969-01-01 none"#,
    );
    let describe = |folder: &str| {
        scratch.sh(&format!(
            "cd {folder}; find . -printf '%p %y %m %n %T@ %l\\n' | sort
             find . -type f -exec cksum {{}} + | sort"
        ))
    };
    for _ in 0..2 {
        scratch.copy("d", "gnu/").unwrap();
        assert_eq!(describe("gnu/d"), describe("d"));
    }
    fs::write(scratch.0.path().join("d.tar"), scratch.pack("d", false).unwrap()).unwrap();
    scratch.sh("mkdir tar; tar -xpf d.tar -C tar; tar -czf d.tgz --format=pax d; mkdir back");
    assert_eq!(describe("tar/d"), describe("d"));
    let gzip = fs::read(scratch.0.path().join("d.tgz")).unwrap();
    scratch.unpack(&gzip, Layout::Archive, "back").unwrap();
    assert_eq!(describe("back/d"), describe("d"));
}

#[test]
fn a_link_is_followed_only_on_request_and_only_at_the_top() {
    let scratch = Scratch::new("mkdir d; ln -s x d/inner; ln -s d link");
    scratch.copy("link", "plain").unwrap();
    let tar = scratch.pack("link", true).unwrap();
    scratch.unpack(&tar, Layout::of("link".as_ref()), "followed").unwrap();
    assert_eq!(scratch.sh("readlink plain followed/inner; test ! -L followed"), "d x");
}

#[test]
fn a_tree_deeper_than_any_path_and_a_file_with_no_stated_size_are_copied() {
    let scratch = Scratch::new("mkdir d");
    let mut cursor = cursor::Cursor::open(&scratch.0.path().join("d")).unwrap();
    for _ in 0..1100 {
        rustix::fs::mkdirat(cursor.folder(), "deep", rustix::fs::Mode::RWXU).unwrap();
        cursor.enter("deep".as_ref()).unwrap();
    }
    scratch.copy("d", "e").unwrap();
    assert_eq!(scratch.sh("find e -name deep -printf . | wc -c"), "1100");
    scratch.copy("/proc/version", "v").unwrap();
    scratch.sh("grep Linux v");
}

#[test]
fn a_hostile_archive_changes_nothing_outside_its_target() {
    use EntryType::{Directory, Link, Regular, Symlink};
    let root = (Directory, "d", "");
    for entries in [
        &[(Regular, "secret", "")][..],
        &[root, (Regular, "secret", "")],
        &[root, (Regular, "d/../secret", "")],
        &[root, (Regular, "d/a/../../../secret", "")],
        &[root, (Symlink, "d/up", "../.."), (Regular, "d/up/secret", "")],
        &[root, (Symlink, "d/up", "../.."), (Directory, "d/up", "")],
        &[(Symlink, "d", ".."), (Regular, "d/secret", "")],
        &[root, (Link, "d/hard", "d/../../secret")],
        &[root, (Symlink, "d/up", "../.."), (Link, "d/hard", "d/up/secret")],
    ] {
        let scratch = Scratch::new("mkdir out; echo kept | tee secret out/secret");
        let state = || scratch.sh("stat -c '%a %h %s %y' . secret out/secret");
        let before = state();
        let outcome = scratch.unpack(&archive(entries), Layout::of("d".as_ref()), "out");
        assert!(outcome.is_err(), "{entries:?}");
        assert_eq!(state(), before, "{entries:?}");
    }

    let scratch = Scratch::new("mkdir -m 700 out; echo kept | tee secret out/old");
    let entries = [
        (Directory, ".", ""),
        (Symlink, "file", "../secret"),
        (Regular, "/file", ""),
        (EntryType::Char, "device", ""),
    ];
    assert_eq!(scratch.unpack(&archive(&entries), Layout::Contents, "out").unwrap().count, 1);
    assert_eq!(scratch.sh("cat secret; ls out; stat -c %a out out/file"), "kept file old 700 777");
    assert!(scratch.unpack(&archive(&[(Link, "x", "old")]), Layout::Contents, "out").is_err());
    assert!(scratch.unpack(&archive(&[(Symlink, ".", "/")]), Layout::Contents, "new").is_err());

    let endless = archive(&[(Regular, &"a/".repeat(1 << 20), "")]);
    let failure = scratch.unpack(&endless, Layout::Contents, "out").unwrap_err();
    assert!(failure.message.contains("over 1 MiB"), "{failure}");
}

#[test]
fn a_link_from_one_copy_does_not_redirect_the_next() {
    let scratch = Scratch::new("echo kept >secret; mkdir a b; ln -s secret a/out; echo new >b/out");
    scratch.copy("a/out", "out").unwrap();
    assert!(scratch.copy("b/out", "out").is_err());
    scratch.copy("b/out", ".").unwrap();
    assert_eq!(scratch.sh("cat secret out"), "kept new");
}

#[test]
fn an_archive_that_is_cut_anywhere_fails_and_leaves_no_partial_file() {
    let scratch = Scratch::new("mkdir out; seq 1000 >f");
    let tar = scratch.pack("f", false).unwrap();
    let (file, whole) = (scratch.0.path().join("out/f"), scratch.0.path().join("f"));
    for length in (0..tar.len() - 512).step_by(128) {
        fs::write(&file, "old").unwrap();
        assert!(scratch.unpack(&tar[..length], Layout::of(&whole), "out").is_err(), "{length}");
        assert!([3, whole.metadata().unwrap().size()].contains(&file.metadata().unwrap().size()));
        assert_eq!(fs::read_dir(scratch.0.path().join("out")).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_transfer_reports_what_the_sender_skipped_or_why_it_failed() {
    let scratch = Scratch::new("mkdir d; seq 300000 >d/big; mkfifo d/pipe");
    for (from, expected) in [("d", Ok(1)), ("missing", Err(ErrorCode::FileNotFound))] {
        let (mut near, mut far) = tokio::io::duplex(4096);
        let source = Source { path: scratch.0.path().join(from), follow_link: false };
        let (target, progress) = (scratch.target(Layout::of(from.as_ref()), "e"), Arc::default());
        let counted = Arc::<Progress>::clone(&progress);
        let (_, received) = tokio::join!(
            send(&mut near, move |out| {
                out.announce(source.size()?);
                source.pack(out, &Progress::default())
            }),
            receive(&mut far, &progress, std::future::pending(), move |input| {
                target.unpack(input, &counted)
            }),
        );
        assert_eq!(received.map(|skipped| skipped.count).map_err(|failure| failure.code), expected);
        assert_eq!(progress.done(), progress.total.get().copied().unwrap_or(0));
    }
    scratch.sh("cmp d/big e/big");
}
