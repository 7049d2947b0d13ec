//! Reads and writes extended attributes, which include POSIX ACLs and file capabilities.
//!
//! A layer stores attributes as the sandbox sees them. On disk they differ in two ways. The ids in
//! them are the host's. And a name that starts like the overlay's own attributes gets a second
//! `overlay.`, which the overlay removes again.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD_NO_PAD as BASE64, Engine};

use super::Ownership;

const RECORD: &str = "SCHILY.xattr.";
/// libarchive's form, with the value in base64. The tar crate cannot read back a record that holds
/// a line feed.
const ENCODED_RECORD: &str = "LIBARCHIVE.xattr.";
/// The name is in base64 too, because it could not be part of a record's key.
const ENCODED_NAME_RECORD: &str = "BERTH.xattr.";

const CAPABILITY: &[u8] = b"security.capability";
pub(super) const ACCESS_ACL: &str = "system.posix_acl_access";
pub(super) const DEFAULT_ACL: &str = "system.posix_acl_default";
const ESCAPE: &[u8] = b"overlay.";

/// The limit for all the names and values of one file.
pub(super) const MAX_BYTES: usize = 4 << 20;

pub(super) struct Xattr {
    pub(super) name: Vec<u8>,
    value: Vec<u8>,
}

/// How a folder is being read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    /// As a sandbox sees it.
    Mounted,
    /// As an unpacked layer, with the overlay's own attributes.
    Unpacked,
    /// As a layer of an overlay inside the sandbox, whose own attributes are left out.
    Nested,
}

fn is_acl(name: &[u8]) -> bool {
    name == ACCESS_ACL.as_bytes() || name == DEFAULT_ACL.as_bytes()
}

/// Other `security.` attributes are the labels of the host's security modules.
fn is_stored(name: &[u8], ownership: Ownership) -> bool {
    let is_trusted = ownership == Ownership::Vm && name.starts_with(b"trusted.");
    name.starts_with(b"user.") || name == CAPABILITY || is_acl(name) || is_trusted
}

/// What follows `user.overlay.` or `trusted.overlay.`, whichever this overlay reserves.
fn reserved_part(name: &[u8], ownership: Ownership) -> Option<&[u8]> {
    name.strip_prefix(ownership.overlay_xattr("").as_bytes())
        .filter(|_| ownership != Ownership::Plain)
}

/// The names that a layer stores, each as it is on disk and as it is in the layer.
fn names(path: &Path, ownership: Ownership, view: View) -> io::Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let listed = match xattr::list(path) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => return Ok(Vec::new()),
        listed => listed?,
    };
    let pair = |on_disk: Vec<u8>| {
        let is_overlays = |prefix: &str| on_disk.starts_with(prefix.as_bytes());
        if view == View::Nested
            && ["user.overlay.", "trusted.overlay."].into_iter().any(is_overlays)
        {
            return None;
        }
        let name = match reserved_part(&on_disk, ownership).filter(|_| view == View::Unpacked) {
            Some(rest) => {
                [ownership.overlay_xattr("").as_bytes(), rest.strip_prefix(ESCAPE)?].concat()
            }
            None => on_disk.clone(),
        };
        is_stored(&name, ownership).then_some((on_disk, name))
    };
    Ok(listed.filter_map(|name| pair(name.into_encoded_bytes())).collect())
}

/// Reads the attributes that a layer stores. No function here follows a symlink at the end of
/// `path`.
pub(super) fn read(path: &Path, ownership: Ownership, view: View) -> io::Result<Vec<Xattr>> {
    let mut xattrs = Vec::new();
    let mut bytes = 0;
    for (on_disk, name) in names(path, ownership, view)? {
        let value = match xattr::get(path, OsStr::from_bytes(&on_disk)) {
            // The kernel lets an empty capability be set, and refuses to read it.
            Err(error) if name == CAPABILITY && error.raw_os_error() == Some(libc::EINVAL) => {
                Vec::new()
            }
            value => value?.unwrap_or_default(),
        };
        bytes += name.len() + value.len();
        if bytes > MAX_BYTES {
            return Err(io::Error::other(format!(
                "the file's extended attributes exceed the limit of {MAX_BYTES} bytes"
            )));
        }
        let value = map_ids(&name, value, 0, |uid, gid| ownership.to_layer(uid, gid));
        xattrs.push(Xattr { name, value });
    }
    Ok(xattrs)
}

/// Removes the attributes that a layer would store.
pub(super) fn clear(path: &Path, ownership: Ownership) -> io::Result<()> {
    names(path, ownership, View::Unpacked)?
        .iter()
        .try_for_each(|(name, _)| xattr::remove(path, OsStr::from_bytes(name)))
}

/// Sets attributes on a file of an unpacked layer. A layer can never set the overlay's own
/// attributes, because they could redirect lookups.
pub(super) fn write(path: &Path, mut xattrs: Vec<Xattr>, ownership: Ownership) -> io::Result<()> {
    // An ACL may take away the right to set the others.
    xattrs.sort_by_key(|xattr| is_acl(&xattr.name));
    for Xattr { name, value } in
        xattrs.into_iter().filter(|xattr| is_stored(&xattr.name, ownership))
    {
        let value = map_ids(&name, value, ownership.root().0, |uid, gid| {
            ownership.to_host(uid.into(), gid.into())
        });
        let on_disk = match reserved_part(&name, ownership) {
            Some(rest) => [ownership.overlay_xattr("").as_bytes(), ESCAPE, rest].concat(),
            None => name,
        };
        let name = OsStr::from_bytes(&on_disk);
        match xattr::set(path, name, &value) {
            Err(error) if ownership.is_unprivileged_error(&error) => {}
            set => set.map_err(|error| {
                io::Error::new(error.kind(), format!("cannot set the attribute {name:?}: {error}"))
            })?,
        }
    }
    Ok(())
}

/// Rewrites a value for a user namespace with this root. `map` converts a user id and a group id.
fn map_ids(
    name: &[u8],
    mut value: Vec<u8>,
    root: u32,
    map: impl Fn(u32, u32) -> (u32, u32),
) -> Vec<u8> {
    const NAMED_USER: u8 = 2;
    const NAMED_GROUP: u8 = 8;
    if name == CAPABILITY && value.len() >= 20 {
        // Revision 3 names the root. Revision 2 does not.
        value.truncate(20);
        value[3] = if root == 0 { 2 } else { 3 };
        if root != 0 {
            value.extend(root.to_le_bytes());
        }
    } else if is_acl(name) {
        // After the version, each entry has a tag, permissions and an id.
        for [tag, _, _, _, id @ ..] in value.get_mut(4..).unwrap_or_default().as_chunks_mut::<8>().0
        {
            let (uid, gid) = map(u32::from_le_bytes(*id), u32::from_le_bytes(*id));
            match *tag {
                NAMED_USER => *id = uid.to_le_bytes(),
                NAMED_GROUP => *id = gid.to_le_bytes(),
                _ => {}
            }
        }
    }
    value
}

impl Xattr {
    /// An upper bound on the space that this attribute takes on ext4.
    pub(super) fn bytes_on_ext4(&self) -> usize {
        16 + self.name.len().next_multiple_of(4) + self.value.len().next_multiple_of(4)
    }

    /// The key and the value of a PAX record.
    pub(super) fn into_record(self) -> (String, Vec<u8>) {
        let encoded = || BASE64.encode(&self.value).into_bytes();
        match str::from_utf8(&self.name).ok().filter(|name| !name.contains(['=', '\n'])) {
            Some(name) if self.value.contains(&b'\n') => {
                (format!("{ENCODED_RECORD}{name}"), encoded())
            }
            Some(name) => (format!("{RECORD}{name}"), self.value),
            None => (format!("{ENCODED_NAME_RECORD}{}", BASE64.encode(&self.name)), encoded()),
        }
    }

    pub(super) fn from_record(key: &str, value: &[u8]) -> Option<Self> {
        if let Some(name) = key.strip_prefix(RECORD) {
            return Some(Self { name: name.into(), value: value.into() });
        }
        let name = match key.strip_prefix(ENCODED_RECORD) {
            Some(name) => name.into(),
            None => BASE64.decode(key.strip_prefix(ENCODED_NAME_RECORD)?).ok()?,
        };
        Some(Self { name, value: BASE64.decode(value).ok()? })
    }
}
