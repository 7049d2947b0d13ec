//! Tar headers with names of any length and bytes, and times to the nanosecond.

use std::io::{self, Read, Write};

use rustix::fs::{Stat, Timespec};
use tar::{Entry, EntryType, Header};

pub(crate) const BLOCK_BYTES: usize = 512;
const NAME_FIELD_BYTES: usize = 100;

/// Fills the last block of an entry that has `size` bytes.
pub(crate) fn pad(out: &mut dyn Write, size: u64) -> io::Result<()> {
    let missing = size.next_multiple_of(BLOCK_BYTES as u64) - size;
    out.write_all(&[0; BLOCK_BYTES][..missing as usize])
}

fn new_header(kind: EntryType, name: &[u8], size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0o644);
    header.set_uid(0);
    header.set_gid(0);
    fill(&mut header.as_old_mut().name, name);
    header
}

fn fill(field: &mut [u8; NAME_FIELD_BYTES], text: &[u8]) {
    let length = text.len().min(NAME_FIELD_BYTES);
    field[..length].copy_from_slice(&text[..length]);
}

/// Writes an entry that describes the next one.
fn write_extension(out: &mut dyn Write, kind: EntryType, data: &[u8]) -> io::Result<()> {
    let mut header = new_header(kind, b"././@LongLink", data.len() as u64);
    header.set_cksum();
    out.write_all(header.as_bytes())?;
    out.write_all(data)?;
    pad(out, data.len() as u64)
}

/// Writes all that comes before an entry's contents. `link` is empty unless the entry is a link.
#[allow(clippy::useless_conversion, reason = "the fields of `Stat` differ between systems")]
pub(crate) fn write(
    out: &mut dyn Write,
    kind: EntryType,
    (name, link): (&[u8], &[u8]),
    stat: &Stat,
    size: u64,
) -> io::Result<()> {
    let (seconds, nanoseconds) = (i64::from(stat.st_mtime), stat.st_mtime_nsec);
    if seconds < 0 || nanoseconds != 0 {
        let record = match seconds {
            ..0 => format!(" mtime={seconds}\n"),
            _ => format!(" mtime={seconds}.{nanoseconds:09}\n"),
        };
        // A record starts with its own length, which here has two digits.
        let record = format!("{:02}{record}", record.len() + 2);
        write_extension(out, EntryType::XHeader, record.as_bytes())?;
    }
    // GNU's long names may have any bytes, unlike those of PAX.
    for (kind, text) in [(EntryType::GNULongName, name), (EntryType::GNULongLink, link)] {
        if text.len() >= NAME_FIELD_BYTES {
            write_extension(out, kind, &[text, b"\0"].concat())?;
        }
    }
    let mut header = new_header(kind, name, size);
    fill(&mut header.as_old_mut().linkname, link);
    header.set_mode(u32::from(stat.st_mode) & 0o7777);
    header.set_uid(stat.st_uid.into());
    header.set_gid(stat.st_gid.into());
    header.set_mtime(seconds.try_into().unwrap_or(0));
    header.set_cksum();
    out.write_all(header.as_bytes())
}

/// What a copy keeps of a file, besides its name and contents.
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) modified: Timespec,
}

impl Attributes {
    pub(crate) fn read(entry: &mut Entry<impl Read>) -> io::Result<Self> {
        let seconds = entry.header().mtime()?.try_into().unwrap_or(0);
        let mut modified = Timespec { tv_sec: seconds, tv_nsec: 0 };
        for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
            match record.key_bytes() {
                b"mtime" => modified = record.value().ok().and_then(parse_time).unwrap_or(modified),
                // The tar library would give the file's map of holes as its contents.
                key if key.starts_with(b"GNU.sparse.") => {
                    let message = "it is a sparse file in the PAX format. Pack it without holes";
                    return Err(io::Error::other(message));
                }
                _ => {}
            }
        }
        Ok(Self { mode: entry.header().mode()? & 0o7777, modified })
    }
}

fn parse_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: u32 = format!("{fraction:0<9.9}").parse().ok()?;
    Some(Timespec { tv_sec: seconds.parse().ok()?, tv_nsec: nanoseconds.into() })
}
