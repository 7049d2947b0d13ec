//! Parses a tar entry's header and PAX records.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::Timespec;
use tar::{Entries, Entry};

use super::attributes::Attributes;
use super::import::relative_path;
use super::xattrs::{self, Xattr};
use super::{DEPTH, LINK_NUMBER, LITERAL, sparse};
use crate::cancel;

/// The tar crate reads an entry's path, link target and records into memory, so they need a limit.
const MAX_HEADER_BYTES: u64 = 2 * xattrs::MAX_BYTES as u64;

/// A tar that fails once `budget` bytes have been read from it, or when the work is cancelled.
pub(super) struct LimitedReader<'a, R> {
    pub(super) tar: R,
    pub(super) budget: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        let read = self.tar.read(bytes)?;
        let too_long = || {
            io::Error::other(format!(
                "an entry's header exceeds the limit of {MAX_HEADER_BYTES} bytes"
            ))
        };
        self.budget.set(self.budget.get().checked_sub(read as u64).ok_or_else(too_long)?);
        Ok(read)
    }
}

/// The next entry of a tar that is [`LimitedReader`] by this budget.
pub(super) fn next<'a, R: Read>(
    entries: &mut Entries<'a, R>,
    budget: &Cell<u64>,
) -> io::Result<Option<Entry<'a, R>>> {
    budget.set(MAX_HEADER_BYTES);
    entries.next().transpose().inspect(|_| budget.set(u64::MAX))
}

/// What an entry's header and records say about its file.
pub(super) struct EntryHeader {
    pub(super) path: PathBuf,
    /// The value of [`DEPTH`].
    pub(super) depth: Option<usize>,
    pub(super) is_literal: bool,
    pub(super) link_number: Option<u64>,
    /// The length of a file that is stored as a map and its extents.
    pub(super) sparse_size: Option<u64>,
    pub(super) attributes: Attributes,
}

impl EntryHeader {
    pub(super) fn of(entry: &mut Entry<impl Read>) -> io::Result<Self> {
        let header = entry.header();
        // Some archivers leave numeric fields blank.
        let attributes = Attributes {
            owner: (header.uid().unwrap_or(0), header.gid().unwrap_or(0)),
            mode: header.mode().unwrap_or(0o644) & 0o7777,
            time: Timespec { tv_sec: header.mtime().unwrap_or(0) as i64, tv_nsec: 0 },
            xattrs: Vec::new(),
        };
        let path = relative_path(&entry.path()?)?;
        let mut parsed = Self {
            path,
            depth: None,
            is_literal: false,
            link_number: None,
            sparse_size: None,
            attributes,
        };
        if !header.entry_type().is_pax_global_extensions()
            && !header.entry_type().is_pax_local_extensions()
        {
            for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
                parsed.apply_record(record.key().unwrap_or_default(), record.value_bytes())?;
            }
        }
        Ok(parsed)
    }

    fn apply_record(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        let text = || str::from_utf8(value).unwrap_or_default();
        let number = || {
            text()
                .parse::<u64>()
                .map_err(|_| io::Error::other(format!("the record {key} is not a number")))
        };
        match key {
            "mtime" => self.attributes.time = parse_time(text()).unwrap_or(self.attributes.time),
            LITERAL => self.is_literal = true,
            DEPTH => self.depth = Some(number()? as usize),
            LINK_NUMBER => self.link_number = Some(number()?),
            sparse::REAL_SIZE => self.sparse_size = Some(number()?),
            sparse::REAL_PATH => self.path = relative_path(OsStr::from_bytes(value).as_ref())?,
            _ => self.attributes.xattrs.extend(Xattr::from_record(key, value)),
        }
        Ok(())
    }
}

fn parse_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(Timespec {
        tv_sec: seconds.parse().ok()?,
        tv_nsec: format!("{fraction:0<9.9}").parse::<u32>().ok()?.into(),
    })
}
