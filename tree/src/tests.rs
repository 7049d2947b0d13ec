//! Tests of walking and removing, on real folders.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{Mode, Uid, mkdirat};

use super::*;

fn scratch() -> TempTree {
    TempTree::new_in(std::env::temp_dir()).unwrap()
}

fn cursor(root: &Path, access: Access) -> Cursor {
    Cursor::new(File::open(root).unwrap(), access).unwrap()
}

#[test]
fn a_deep_tree_is_walked_and_removed_on_a_small_stack() {
    const DEPTH: usize = 5000;
    let test = || {
        // In memory, because a disk that discards freed blocks takes seconds to remove this tree.
        let root = TempTree::new_in("/dev/shm").unwrap();
        let mut builder = cursor(root.path(), Access::Write);
        for _ in 0..DEPTH {
            mkdirat(builder.dir(), "d", Mode::RWXU).unwrap();
            builder.enter("d".as_ref()).unwrap();
        }
        drop(builder);
        let mut deepest = 0;
        walk(&mut cursor(root.path(), Access::Read), |at, _| {
            deepest = at.depth() + 1;
            Ok(true)
        })
        .unwrap();
        assert_eq!(deepest, DEPTH);
        remove(root.path()).unwrap();
        assert!(!root.path().exists());
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn no_link_is_followed() {
    let (root, outside) = (scratch(), scratch());
    fs::write(outside.path().join("kept"), "").unwrap();
    fs::create_dir(root.path().join("a")).unwrap();
    for link in ["a/link", "link"] {
        symlink(outside.path(), root.path().join(link)).unwrap();
    }
    for name in ["link", "..", "a/link"] {
        assert!(cursor(root.path(), Access::Read).enter(name.as_ref()).is_err(), "{name}");
    }
    remove(root.path().join("link")).unwrap();
    empty(root.path()).unwrap();
    remove(root.path().join("missing")).unwrap();
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    assert!(outside.path().join("kept").exists());
}

#[test]
fn a_dir_that_was_moved_does_not_lead_out_of_the_tree() {
    let (root, outside) = (scratch(), scratch());
    fs::create_dir(root.path().join("a")).unwrap();
    let mut cursor = cursor(root.path(), Access::Read);
    assert!(cursor.leave().is_err());
    cursor.enter("a".as_ref()).unwrap();
    fs::rename(root.path().join("a"), outside.path().join("a")).unwrap();
    assert!(cursor.leave().is_err());
}

#[test]
fn a_non_root_user_reads_and_removes_dirs_without_permissions() {
    let test = || {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::from_raw(65534), Uid::ROOT).unwrap();
        }
        let root = TempTree::new_in("/tmp").unwrap();
        fs::create_dir_all(root.path().join("a/b/c")).unwrap();
        for (dir, mode) in [("a/b", 0o400), ("a", 0)] {
            fs::set_permissions(root.path().join(dir), fs::Permissions::from_mode(mode)).unwrap();
        }
        let stopped = walk(&mut cursor(root.path(), Access::Read), |_, name| {
            if name == "c" { Err(std::io::Error::other("found")) } else { Ok(true) }
        });
        assert_eq!(stopped.unwrap_err().to_string(), r#""a/b/c": found"#);
        assert_eq!(fs::metadata(root.path().join("a")).unwrap().mode() & 0o777, 0);
        remove(root.path()).unwrap();
    };
    std::thread::spawn(test).join().unwrap();
}
