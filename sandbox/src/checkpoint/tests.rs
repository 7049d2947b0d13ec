//! Checkpoints of a plain folder, which need no mount. Those of an overlay are tested end to end.

use std::fs::{self, Permissions};
use std::io::{Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use berth_tree::{Access, Cursor, TempTree, path_of};
use rustix::fs::Uid;

use super::*;
use crate::host::Root;
use crate::layer::{Ownership, UnpackTarget};

/// A folder, and a copy that is made from its stored checkpoints.
struct Fixture {
    scratch: TempTree,
    root: Root,
    manifest: Manifest,
    sequence: CheckpointCounter,
}

impl Fixture {
    fn new() -> Self {
        let scratch = TempTree::new_in("/tmp").unwrap();
        let root = Root { path: scratch.path().join("live"), stored_as: "copy".into() };
        fs::create_dir(&root.path).unwrap();
        Self {
            scratch,
            root,
            manifest: Manifest::default(),
            sequence: CheckpointCounter::default(),
        }
    }

    fn live(&self, name: &str) -> PathBuf {
        self.root.path.join(name)
    }

    fn copy(&self, name: &str) -> PathBuf {
        self.scratch.path().join("copy").join(name)
    }

    fn take(&mut self) -> Result<PendingCheckpoint> {
        let (request, mut pending) = self.sequence.next(false);
        let overlay = self.root.open()?;
        let out = tempfile::tempfile_in(self.scratch.path()).unwrap();
        let parts = &mut [self.root.part(&overlay, &mut self.manifest)];
        let layer = request.execute(parts, || Ok(Paused::nothing()), &out)?;
        pending.layer = layer.map(|layer| PackedLayer::new(layer, out));
        Ok(pending)
    }

    /// Checks the copy, and returns the length of the layer's tar.
    fn store(&mut self) -> u64 {
        let pending = self.take().unwrap();
        let PackedLayer { layer, file, .. } = pending.layer.as_ref().unwrap();
        let content = || (&*file).rewind().map(|()| file.take(layer.bytes)).unwrap();
        layer::unpack(
            content(),
            layer.digest,
            self.scratch.path(),
            Ownership::Plain,
            UnpackTarget::EarlierLayers,
        )
        .unwrap();
        let tar_bytes =
            std::io::copy(&mut zstd::Decoder::new(content()).unwrap(), &mut std::io::sink())
                .unwrap();
        pending.mark_stored();
        assert!(describe(&self.copy("")) == describe(&self.live("")), "the copy differs");
        tar_bytes
    }
}

fn describe(root: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    let walked = berth_tree::walk(
        &mut Cursor::new(File::open(root).unwrap(), Access::Read).unwrap(),
        |cursor, name| {
            let file = fs::symlink_metadata(path_of(&cursor.dir()).join(name))?;
            let size = file.is_file().then_some(file.len());
            lines.push(format!(
                "{} {name:?} {:o} {} {size:?} {:?}",
                cursor.depth(),
                file.mode(),
                file.nlink(),
                file.modified()
            ));
            Ok(file.is_dir())
        },
    );
    walked.map(|()| lines).unwrap()
}

#[test]
fn a_deep_tree_with_hard_links_takes_a_small_stack_and_a_layer_of_linear_size() {
    const DEPTH: u64 = 1000;
    let test = || {
        let mut fixture = Fixture::new();
        let name = "d".repeat(100);
        let mut cursor = Cursor::new(File::open(fixture.live("")).unwrap(), Access::Write).unwrap();
        for _ in 0..DEPTH {
            fs::create_dir(path_of(&cursor.dir()).join(&name)).unwrap();
            cursor.enter(name.as_ref()).unwrap();
        }
        let deep = |name: &str| path_of(&cursor.dir()).join(name);
        for name in ["file", ".wh.file", "gone"] {
            fs::write(deep(name), name).unwrap();
        }
        fs::hard_link(deep("file"), fixture.live("link")).unwrap();
        // With whole paths, it would be 50 MB.
        assert!(fixture.store() < DEPTH * 2048);
        assert_eq!(fs::read_to_string(fixture.copy("link")).unwrap(), "file");
        for name in [".wh.file", "gone"] {
            fs::remove_file(deep(name)).unwrap();
        }
        fixture.store();
        berth_tree::remove(fixture.live(&name)).unwrap();
        fixture.store();
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn a_file_that_is_still_being_copied_in_is_not_stored() {
    let mut fixture = Fixture::new();
    let draft = fixture.live(&format!(".berth-cp-{:032}", 0));
    fs::write(&draft, "the first half").unwrap();
    fs::write(fixture.live("whole"), "whole").unwrap();
    let pending = fixture.take().unwrap();
    let PackedLayer { layer, file, .. } = pending.layer.as_ref().unwrap();
    (&*file).rewind().unwrap();
    let tar = zstd::decode_all(file.take(layer.bytes)).unwrap();
    let tar = String::from_utf8_lossy(&tar);
    assert!(tar.contains("whole") && !tar.contains("berth-cp"));
}

#[test]
fn holes_are_neither_packed_nor_written() {
    let mut fixture = Fixture::new();
    let file = File::create(fixture.live("sparse")).unwrap();
    let offsets = (1..=100).map(|n| n * 10_000_000_001);
    offsets.clone().for_each(|offset| file.write_all_at(b"data", offset).unwrap());
    file.set_len(2 << 40).unwrap();
    File::create(fixture.live("hole")).unwrap().set_len(1 << 40).unwrap();
    assert!(fixture.store() < 1 << 20);
    let copy = File::open(fixture.copy("sparse")).unwrap();
    assert!(copy.metadata().unwrap().blocks() * 512 < 1 << 20);
    for offset in offsets {
        let mut found = [1; 6];
        copy.read_exact_at(&mut found, offset - 1).unwrap();
        assert_eq!(&found, b"\0data\0");
    }
}

#[test]
fn a_checkpoint_that_is_cancelled_or_not_stored_loses_nothing() {
    let mut fixture = Fixture::new();
    fs::write(fixture.live("first"), "1").unwrap();
    fixture.store();

    fs::rename(fixture.live("first"), fixture.live("second")).unwrap();
    assert!(fixture.take().unwrap().layer.is_some());
    fs::write(fixture.live("third"), "3").unwrap();
    let watch = cancel::on_hangup(UnixStream::pair().unwrap().0).unwrap();
    assert!(fixture.take().is_err_and(|error| error.to_string().contains("cancelled")));
    drop(watch);

    fixture.store();
    assert!(fixture.take().unwrap().layer.is_none());
}

#[test]
fn a_non_root_user_stores_and_restores_files_without_permissions() {
    let test = || {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::from_raw(65534), Uid::ROOT).unwrap();
        }
        let mut fixture = Fixture::new();
        let set_mode =
            |path: PathBuf, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        fs::create_dir(fixture.live("closed")).unwrap();
        for round in ["one", "two"] {
            let file = fixture.live(&format!("closed/{round}"));
            set_mode(fixture.live("closed"), 0o700);
            fs::write(&file, round).unwrap();
            xattr::set(&file, "user.a=b\n", round.as_bytes()).unwrap();
            fs::hard_link(&file, fixture.live(round)).unwrap();
            set_mode(file, 0);
            set_mode(fixture.live("closed"), 0);
            fixture.store();
            assert_eq!(fs::metadata(fixture.live(round)).unwrap().mode() & 0o777, 0);
        }
        set_mode(fixture.copy("two"), 0o400);
        assert_eq!(fs::read_to_string(fixture.copy("two")).unwrap(), "two");
        assert_eq!(xattr::get(fixture.copy("two"), "user.a=b\n").unwrap().unwrap(), b"two");
    };
    std::thread::spawn(test).join().unwrap();
}
