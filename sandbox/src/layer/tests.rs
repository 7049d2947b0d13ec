//! Tests of packing and unpacking that need no mount and no privilege.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};

use tar::{EntryType, Header};
use tempfile::TempDir;

use super::*;

fn current_user() -> Ownership {
    Ownership::Shifted {
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
    }
}

/// A tar with the names exactly as given, which the tar crate's own setters would refuse.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (kind, path, target) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o755);
        header.set_size(0);
        header.set_cksum();
        tar.append(&header, io::empty()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn unpack_tar(tar: &[u8], into: &Path) -> Result<()> {
    let layer = zstd::encode_all(tar, 1).unwrap();
    fs::create_dir(into).unwrap();
    unpack(
        &layer[..],
        berth_protocol::Digest::of(&layer),
        into,
        current_user(),
        UnpackTarget::Empty,
    )
    .map(drop)
}

#[test]
fn a_hostile_archive_is_refused_and_writes_nothing_outside() {
    use EntryType::{Link, Regular, Symlink};
    let scratch = TempDir::new().unwrap();
    let outside = scratch.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "kept").unwrap();
    let absolute = outside.to_str().unwrap();
    let hostile: [&[_]; 6] = [
        &[(Regular, "../outside/x", "")],
        &[(Symlink, "a", absolute), (Regular, "a/x", "")],
        &[(Symlink, "a", "../outside"), (Regular, "a/.wh.secret", "")],
        &[(Link, "a", "../outside/secret")],
        &[(Symlink, "a", absolute), (Link, "b", "a/secret")],
        &[(Symlink, "a", absolute), (Link, "b", "a"), (Regular, "b/x", "")],
    ];
    for (n, entries) in hostile.into_iter().enumerate() {
        let tar = archive(entries);
        assert!(compress_archive(&tar[..], &tempfile::tempfile().unwrap()).is_err(), "{entries:?}");
        assert!(unpack_tar(&tar, &scratch.path().join(n.to_string())).is_err(), "{entries:?}");
    }
    assert!(
        unpack_tar(&archive(&[(Regular, ".wh...", "")]), &scratch.path().join("dots")).is_err()
    );

    let secret = format!("{absolute}/secret");
    let contained = archive(&[
        (Regular, &format!("{absolute}/x"), ""),
        (Symlink, "a", &secret),
        (Regular, "a", ""),
    ]);
    let root = scratch.path().join("contained");
    unpack_tar(&contained, &root).unwrap();
    assert!(root.join(&absolute[1..]).join("x").is_file() && !root.join("a").is_symlink());

    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(secret).unwrap(), "kept");
    assert_eq!(fs::metadata(outside.join("secret")).unwrap().nlink(), 1);
}

#[test]
fn a_dir_comes_back_as_it_was() {
    let (from, to) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let long = format!("{}/{}", "d".repeat(200), "line\nbreak".repeat(20));
    fs::create_dir(from.path().join("d".repeat(200))).unwrap();
    for name in ["x", ".wh.x", &long] {
        fs::write(from.path().join(name), name).unwrap();
    }
    fs::set_permissions(from.path().join("x"), fs::Permissions::from_mode(0o4751)).unwrap();
    xattr::set(from.path().join("x"), "user.note", b"a\nb").unwrap();
    fs::hard_link(from.path().join("x"), from.path().join("y")).unwrap();
    symlink("./a//b/../", from.path().join("link")).unwrap();

    let packed =
        PackedLayer::write(&std::env::temp_dir(), |out| pack_dir(from.path(), out)).unwrap();
    (&packed.file).rewind().unwrap();
    unpack(&packed.file, packed.layer.digest, to.path(), current_user(), UnpackTarget::Empty)
        .unwrap();

    for name in ["x", ".wh.x", &long] {
        let describe = |root: &TempDir| {
            let metadata = fs::metadata(root.path().join(name)).unwrap();
            (
                fs::read(root.path().join(name)).unwrap(),
                metadata.mode(),
                metadata.nlink(),
                metadata.modified().unwrap(),
            )
        };
        assert_eq!(describe(&to), describe(&from), "{name}");
    }
    assert_eq!(xattr::get(to.path().join("x"), "user.note").unwrap().unwrap(), b"a\nb");
    assert_eq!(fs::read_link(to.path().join("link")).unwrap().as_os_str(), "./a//b/../");
}

#[test]
fn a_whiteout_becomes_an_overlay_whiteout_and_a_device_is_skipped() {
    let scratch = TempDir::new().unwrap();
    let tar = archive(&[(EntryType::Regular, ".wh.motd", ""), (EntryType::Block, "sda", "")]);
    let layer = zstd::encode_all(&tar[..], 1).unwrap();
    let digest = berth_protocol::Digest::of(&layer);
    // With this ownership the overlay's attributes are `user.` ones, which need no root.
    unpack(&layer[..], digest, scratch.path(), Ownership::Namespaced, UnpackTarget::Empty).unwrap();
    assert!(fs::metadata(scratch.path().join("motd")).unwrap().file_type().is_char_device());
    assert!(!scratch.path().join("sda").exists());
}

#[test]
fn a_header_that_would_fill_the_memory_is_refused() {
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_pax_extensions([("comment", &vec![b'x'; 9 << 20][..])]).unwrap();
    let error =
        unpack_tar(&tar.into_inner().unwrap(), &TempDir::new().unwrap().path().join("layer"))
            .unwrap_err();
    assert!(error.to_string().contains("header exceeds the limit"), "{error}");
}

#[test]
fn a_malformed_map_of_holes_is_refused() {
    let decode = |map: &str| sparse::decode_map(&mut map.as_bytes().chain(io::repeat(0)), 100);
    assert_eq!(decode("2\n0\n10\n100\n0\n").unwrap().len(), 2);
    for map in [
        "2\n0\n10\n5\n1\n",
        "1\n99\n2\n",
        "1\n-1\n1\n",
        "99999999999\n",
        "1\n18446744073709551615\n2\n",
        "1\n",
    ] {
        assert!(decode(map).is_err(), "{map:?}");
    }
}

#[test]
fn a_large_layer_frees_its_disk_as_it_is_read() {
    for (mebibytes, is_consumed) in [(1, false), (20, true)] {
        let (file, content) = (tempfile::tempfile().unwrap(), vec![7; mebibytes << 20]);
        let layer = copy(&content[..], &file).unwrap();
        let mut drain = DrainingReader::new(file.try_clone().unwrap());
        assert_eq!(copy(&mut drain, &tempfile::tempfile().unwrap()).unwrap(), layer);
        assert_eq!(drain.is_consumed.load(Ordering::SeqCst), is_consumed);
        assert!(file.metadata().unwrap().blocks() * 512 < 5 << 20);
    }
}

#[test]
fn a_file_that_only_memory_can_hold_is_refused_by_name() {
    let dir = TempDir::new_in("/dev/shm").unwrap();
    let open = || File::open(dir.path()).unwrap().into();
    let overlay = Overlay {
        upper: open(),
        merged: open(),
        index: None,
        ownership: current_user(),
        is_nested: false,
    };
    let pack = |size| {
        File::create(dir.path().join("huge")).unwrap().set_len(size).unwrap();
        let (before, now) = (Scan::default(), Scan::of(&overlay)?);
        pack_changes(
            &[(Path::new(""), Changes::between(&before, &now, &overlay)?)],
            &tempfile::tempfile().unwrap(),
        )
    };
    assert!(pack(15 << 40).is_ok());
    assert!(
        pack(100 << 40).is_err_and(|error| error
            .to_string()
            .contains(r#""huge": the file is 16 TiB or longer"#))
    );
}

#[test]
fn damage_is_caught_by_the_digest() {
    let mut layer = zstd::encode_all(&archive(&[(EntryType::Regular, "a", "")])[..], 1).unwrap();
    let digest = berth_protocol::Digest::of(&layer);
    layer[20] ^= 1;
    let error = unpack(
        &layer[..],
        digest,
        TempDir::new().unwrap().path(),
        current_user(),
        UnpackTarget::Empty,
    )
    .unwrap_err();
    assert!(error.to_string().contains("is corrupt"), "{error}");
}
