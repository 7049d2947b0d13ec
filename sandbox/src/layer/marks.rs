//! The whiteouts and opaque folders of an overlay that runs inside a sandbox.
//!
//! A sandbox's own overlay would act on them, so a layer cannot store them as they are. Each of
//! Docker's layers gets a file that lists them instead.
//!
//! A record is a kind, a depth in decimal, a slash, a name and a zero byte. The kinds are `w` for a
//! whiteout, `o` for an opaque folder, and `d` for another folder with marks below it.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use super::manifest::{Dir, Scan};

/// The name of the list, in the folder that it describes.
pub(crate) const MARKS_FILE: &str = "marks";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mark {
    Whiteout,
    Opaque,
}

/// Lists the marks below one folder of a scan.
pub(super) fn encode(scan: &Scan, top: &Dir) -> Vec<u8> {
    let mut list = Vec::new();
    // For each level: its folder, its remaining entries, and its record if that is only needed for
    // later ones.
    let mut levels = vec![(top, top.entries.iter(), None::<std::ops::Range<usize>>)];
    while let Some((dir, entries, record)) = levels.last_mut() {
        let Some(entry) = entries.next() else {
            if let Some(record) = record.take().filter(|record| record.end == list.len()) {
                list.truncate(record.start);
            }
            levels.pop();
            continue;
        };
        let (name, below, start) = (dir.name(entry), scan.dir(entry), list.len());
        let kind = match below {
            Some(below) if below.is_marked => 'o',
            Some(_) => 'd',
            None if entry.is_whiteout() => 'w',
            None => continue,
        };
        list.extend(format!("{kind}{}/", levels.len() - 1).bytes());
        list.extend(name.as_bytes());
        list.push(0);
        if let Some(below) = below {
            levels.push((below, below.entries.iter(), (kind == 'd').then_some(start..list.len())));
        }
    }
    list
}

/// Each mark with its path. A folder comes before what is in it.
pub(crate) fn decode_marks(list: &[u8]) -> io::Result<Vec<(Mark, PathBuf)>> {
    let (mut marks, mut names) = (Vec::new(), Vec::new());
    for record in list.split(|byte| *byte == 0).filter(|record| !record.is_empty()) {
        let (kind, depth, name) = parse_record(record)
            .filter(|(_, depth, _)| *depth <= names.len())
            .ok_or_else(|| io::Error::other("the list of whiteouts is damaged"))?;
        names.truncate(depth);
        names.push(name);
        marks.extend(kind.map(|kind| (kind, names.iter().collect())));
    }
    Ok(marks)
}

fn parse_record(record: &[u8]) -> Option<(Option<Mark>, usize, &OsStr)> {
    let (kind, rest) = match record {
        [b'w', rest @ ..] => (Some(Mark::Whiteout), rest),
        [b'o', rest @ ..] => (Some(Mark::Opaque), rest),
        [b'd', rest @ ..] => (None, rest),
        _ => return None,
    };
    let (depth, name) = rest.split_at(rest.iter().position(|byte| *byte == b'/')?);
    Some((kind, str::from_utf8(depth).ok()?.parse().ok()?, OsStr::from_bytes(&name[1..])))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};

    use rustix::fs::{CWD, FileType, Mode};

    use super::*;
    use crate::layer::{Overlay, Ownership};

    #[test]
    fn only_marks_and_the_folders_above_them_are_listed() {
        let root = tempfile::tempdir().unwrap();
        for dir in ["a/b", "a/plain/below", "z\n/new"] {
            fs::create_dir_all(root.path().join(dir)).unwrap();
        }
        fs::write(root.path().join("a/file"), "").unwrap();
        let gone = root.path().join("a/b/gone");
        rustix::fs::mknodat(CWD, gone, FileType::CharacterDevice, Mode::empty(), 0).unwrap();
        xattr::set(root.path().join("z\n"), "user.overlay.opaque", b"y").unwrap();
        let open = || File::open(root.path()).unwrap().into();
        let ownership = Ownership::Shifted { uid: 0, gid: 0 };
        let tree =
            Overlay { upper: open(), merged: open(), index: None, ownership, is_nested: true };
        let scan = Scan::of(&tree).unwrap();

        let list = encode(&scan, &scan.dirs[0]);
        assert_eq!(list, b"d0/a\0d1/b\0w2/gone\0o0/z\n\0");
        let expected = [(Mark::Whiteout, "a/b/gone".into()), (Mark::Opaque, "z\n".into())];
        assert_eq!(decode_marks(&list).unwrap(), expected);
    }

    #[test]
    fn a_damaged_list_is_an_error() {
        for list in ["x0/a\0", "w1/a\0", "w/a\0", "w0"] {
            assert!(decode_marks(list.as_bytes()).is_err(), "{list:?}");
        }
    }
}
