//! An SFTP server on stdin and stdout, with OpenSSH's extensions.
//!
//! The guest runs it as a command, so that a slow disk or a FIFO blocks only this process, and the
//! sandbox's limits treat it like any other.

mod attributes;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use russh_sftp::extensions::{self, FsyncExtension, HardlinkExtension, LimitsExtension, Statvfs};
use russh_sftp::protocol::{
    self, Attrs, Data, ExtendedReply, Name, Open, OpenFlags, Packet, StatusCode, Version,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Result, Step};
use crate::layer::path_of;

/// The argument that runs this program as the SFTP server.
pub(crate) const ARGUMENT: &str = "__sftp";

/// OpenSSH's own limits.
const MAX_PACKET_BYTES: u32 = 256 << 10;
const MAX_DATA_BYTES: u32 = MAX_PACKET_BYTES - 1024;

const MAX_HANDLES: usize = 512;
const ENTRIES_PER_REPLY: usize = 100;

const POSIX_RENAME: &str = "posix-rename@openssh.com";

/// Serves requests until stdin ends.
pub(crate) fn serve() -> Result<u8> {
    let output = io::stdout().as_fd().try_clone_to_owned().step("take stdout")?;
    let (mut input, mut output) = (io::stdin().lock(), File::from(output));
    let mut server = Server::default();
    while let Some(request) = read_packet(&mut input).step("read an SFTP request")? {
        let reply = Bytes::try_from(server.answer(request)).step("encode an SFTP reply")?;
        output.write_all(&reply).step("send an SFTP reply")?;
    }
    Ok(0)
}

fn read_packet(input: &mut impl Read) -> io::Result<Option<Bytes>> {
    let mut length = [0; 4];
    match input.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let length = u32::from_be_bytes(length);
    if length > MAX_PACKET_BYTES {
        return Err(io::Error::other("it is larger than the limit of 256 KiB"));
    }
    let mut packet = vec![0; length as usize];
    input.read_exact(&mut packet)?;
    Ok(Some(packet.into()))
}

#[derive(Default)]
struct Server {
    handles: HashMap<String, Handle>,
    opened: u64,
}

enum Handle {
    File(File),
    Folder(fs::ReadDir),
}

fn no_such_handle() -> io::Error {
    io::Error::other("the file is not open")
}

/// The library has replaced any bytes that are not UTF-8. A file must not get such a name silently.
fn new_name(path: &str) -> io::Result<&Path> {
    if path.contains(char::REPLACEMENT_CHARACTER) {
        return Err(io::Error::other("the name is not UTF-8. Copy it with rsync"));
    }
    Ok(path.as_ref())
}

fn name(id: u32, path: &Path) -> Packet {
    let filename = path.to_string_lossy().into_owned();
    let file = protocol::File { longname: filename.clone(), filename, attrs: Default::default() };
    Name { id, files: vec![file] }.into()
}

/// As `canonicalize`, but the last part need not exist. Clients ask about a folder before they
/// create it.
fn resolve(path: &str) -> io::Result<PathBuf> {
    let path = Path::new(".").join(path);
    fs::canonicalize(&path).or_else(|error| match (path.parent(), path.file_name()) {
        (Some(parent), Some(last)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(fs::canonicalize(parent)?.join(last))
        }
        _ => Err(error),
    })
}

fn parse<T: DeserializeOwned>(data: Vec<u8>) -> io::Result<T> {
    russh_sftp::de::from_bytes(&mut data.into()).map_err(io::Error::other)
}

fn extended_reply(id: u32, value: &impl Serialize) -> io::Result<Packet> {
    let data = russh_sftp::ser::to_bytes(value).map_err(io::Error::other)?.to_vec();
    Ok(ExtendedReply { id, data }.into())
}

impl Server {
    fn answer(&mut self, mut request: Bytes) -> Packet {
        // The id follows the type, so even a request that is not understood can be answered.
        let id = request.get(1..5).and_then(|id| id.try_into().ok()).map_or(0, u32::from_be_bytes);
        let Ok(request) = Packet::try_from(&mut request) else {
            return Packet::error(id, StatusCode::BadMessage);
        };
        self.perform(id, request).unwrap_or_else(|error| {
            let code = match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => StatusCode::NoSuchFile,
                io::ErrorKind::PermissionDenied => StatusCode::PermissionDenied,
                io::ErrorKind::Unsupported => StatusCode::OpUnsupported,
                _ => StatusCode::Failure,
            };
            Packet::status(id, code, &error.to_string(), "en")
        })
    }

    fn perform(&mut self, id: u32, request: Packet) -> io::Result<Packet> {
        let describe =
            |metadata: fs::Metadata| Packet::from(Attrs { id, attrs: attributes::of(&metadata) });
        match request {
            Packet::Init(_) => {
                use extensions::{FSYNC, HARDLINK, LIMITS, STATVFS};
                let offered = [
                    (POSIX_RENAME, "1"),
                    (FSYNC, "1"),
                    (HARDLINK, "1"),
                    (LIMITS, "1"),
                    (STATVFS, "2"),
                ];
                let extensions =
                    offered.map(|(name, version)| (name.to_owned(), version.to_owned())).into();
                return Ok(Version { extensions, ..Version::new() }.into());
            }
            Packet::Open(open) => return self.keep(id, || open_file(&open).map(Handle::File)),
            Packet::OpenDir(open) => {
                return self.keep(id, || fs::read_dir(open.path).map(Handle::Folder));
            }
            Packet::Read(read) => {
                let mut data = vec![0; read.len.min(MAX_DATA_BYTES) as usize];
                let length = self.file(&read.handle)?.read_at(&mut data, read.offset)?;
                if length == 0 && read.len > 0 {
                    return Ok(Packet::error(id, StatusCode::Eof));
                }
                data.truncate(length);
                return Ok(Data { id, data }.into());
            }
            Packet::ReadDir(read) => return self.list(id, &read.handle),
            Packet::Stat(stat) => return fs::metadata(stat.path).map(describe),
            Packet::Lstat(stat) => return fs::symlink_metadata(stat.path).map(describe),
            Packet::Fstat(stat) => return self.file(&stat.handle)?.metadata().map(describe),
            Packet::RealPath(asked) => return Ok(name(id, &resolve(&asked.path)?)),
            Packet::ReadLink(link) => return Ok(name(id, &fs::read_link(link.path)?)),
            Packet::Extended(asked) => return self.extension(id, &asked.request, asked.data),
            Packet::Close(close) => {
                drop(self.handles.remove(&close.handle).ok_or_else(no_such_handle)?)
            }
            Packet::Write(write) => {
                self.file(&write.handle)?.write_all_at(&write.data, write.offset)?
            }
            Packet::SetStat(set) => attributes::apply(set.path.as_ref(), None, &set.attrs)?,
            Packet::FSetStat(set) => {
                let file = self.file(&set.handle)?;
                attributes::apply(&path_of(file), Some(file), &set.attrs)?;
            }
            Packet::Remove(remove) => fs::remove_file(remove.filename)?,
            Packet::RmDir(remove) => fs::remove_dir(remove.path)?,
            Packet::MkDir(make) => {
                let mode = make.attrs.permissions.unwrap_or(0o777) & 0o7777;
                fs::DirBuilder::new().mode(mode).create(new_name(&make.path)?)?;
            }
            Packet::Rename(rename) => {
                // The protocol's own rename never replaces a file.
                if fs::symlink_metadata(&rename.newpath).is_ok() {
                    return Err(io::ErrorKind::AlreadyExists.into());
                }
                fs::rename(rename.oldpath, new_name(&rename.newpath)?)?;
            }
            // OpenSSH sends these two the other way round, and other clients follow it.
            Packet::Symlink(link) => {
                std::os::unix::fs::symlink(new_name(&link.linkpath)?, new_name(&link.targetpath)?)?;
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::error(id, StatusCode::Ok))
    }

    fn extension(&self, id: u32, name: &str, data: Vec<u8>) -> io::Result<Packet> {
        match name {
            POSIX_RENAME => {
                let HardlinkExtension { oldpath, newpath } = parse(data)?;
                fs::rename(oldpath, new_name(&newpath)?)?;
            }
            extensions::HARDLINK => {
                let HardlinkExtension { oldpath, newpath } = parse(data)?;
                fs::hard_link(oldpath, new_name(&newpath)?)?;
            }
            extensions::FSYNC => self.file(&parse::<FsyncExtension>(data)?.handle)?.sync_all()?,
            extensions::LIMITS => {
                let limits = LimitsExtension {
                    max_packet_len: MAX_PACKET_BYTES.into(),
                    max_read_len: MAX_DATA_BYTES.into(),
                    max_write_len: MAX_DATA_BYTES.into(),
                    max_open_handles: MAX_HANDLES as u64,
                };
                return extended_reply(id, &limits);
            }
            extensions::STATVFS => {
                let disk = rustix::fs::statvfs(parse::<String>(data)?)?;
                let reply = Statvfs {
                    block_size: disk.f_bsize,
                    fragment_size: disk.f_frsize,
                    blocks: disk.f_blocks,
                    blocks_free: disk.f_bfree,
                    blocks_avail: disk.f_bavail,
                    inodes: disk.f_files,
                    inodes_free: disk.f_ffree,
                    inodes_avail: disk.f_favail,
                    fs_id: disk.f_fsid,
                    // The protocol knows only read-only and no-setuid, by the same bits.
                    flags: disk.f_flag.bits() & 3,
                    name_max: disk.f_namemax,
                };
                return extended_reply(id, &reply);
            }
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(Packet::error(id, StatusCode::Ok))
    }

    fn keep(&mut self, id: u32, open: impl FnOnce() -> io::Result<Handle>) -> io::Result<Packet> {
        if self.handles.len() >= MAX_HANDLES {
            return Err(io::Error::other(format!("{MAX_HANDLES} files are open already")));
        }
        self.opened += 1;
        let handle = self.opened.to_string();
        self.handles.insert(handle.clone(), open()?);
        Ok(protocol::Handle { id, handle }.into())
    }

    fn file(&self, handle: &str) -> io::Result<&File> {
        match self.handles.get(handle) {
            Some(Handle::File(file)) => Ok(file),
            _ => Err(no_such_handle()),
        }
    }

    fn list(&mut self, id: u32, handle: &str) -> io::Result<Packet> {
        let Some(Handle::Folder(entries)) = self.handles.get_mut(handle) else {
            return Err(no_such_handle());
        };
        let mut files = Vec::new();
        while files.len() < ENTRIES_PER_REPLY
            && let Some(entry) = entries.next().transpose()?
        {
            match entry.metadata() {
                Ok(metadata) => files.push(attributes::entry(&entry.file_name(), &metadata)),
                // It was removed after it was listed.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(if files.is_empty() {
            Packet::error(id, StatusCode::Eof)
        } else {
            Name { id, files }.into()
        })
    }
}

fn open_file(open: &Open) -> io::Result<File> {
    let flag = |asked, flag| if open.pflags.contains(asked) { flag } else { 0 };
    let flags = flag(OpenFlags::CREATE, libc::O_CREAT)
        | flag(OpenFlags::EXCLUDE, libc::O_EXCL)
        | flag(OpenFlags::TRUNCATE, libc::O_TRUNC)
        | flag(OpenFlags::APPEND, libc::O_APPEND);
    let is_written = open.pflags.intersects(OpenFlags::WRITE | OpenFlags::APPEND);
    File::options()
        .read(open.pflags.contains(OpenFlags::READ) || !is_written)
        .write(is_written)
        .custom_flags(flags)
        .mode(open.attrs.permissions.unwrap_or(0o666) & 0o7777)
        .open(if is_written { new_name(&open.filename)? } else { open.filename.as_ref() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(reply: Packet) -> (u32, StatusCode) {
        let Packet::Status(status) = reply else { panic!("{reply:?}") };
        (status.id, status.status_code)
    }

    fn ask(request: impl Into<Packet>) -> (u32, StatusCode) {
        status(Server::default().answer(Bytes::try_from(request.into()).unwrap().slice(4..)))
    }

    #[test]
    fn a_request_that_makes_no_sense_is_answered_under_its_own_id() {
        let unknown = Server::default().answer(Bytes::from_static(b"\x63\0\0\0\x07"));
        assert_eq!(status(unknown), (7, StatusCode::BadMessage));
        let read = protocol::Read { id: 8, handle: "1".into(), offset: 0, len: 1 };
        assert_eq!(ask(read), (8, StatusCode::Failure));
        assert!(read_packet(&mut &b"\xff\xff\xff\xff"[..]).is_err());
    }

    #[test]
    fn a_plain_rename_replaces_nothing_and_no_name_is_mangled() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", dir.path().display());
        ["a", "b"].into_iter().for_each(|name| fs::write(path(name), name).unwrap());
        let rename = |to| ask(protocol::Rename { id: 1, oldpath: path("a"), newpath: path(to) }).1;
        assert_eq!([rename("b"), rename("\u{fffd}")], [StatusCode::Failure; 2]);
        assert_eq!(rename("c"), StatusCode::Ok);
        assert_eq!(fs::read_to_string(path("b")).unwrap(), "b");
    }
}
