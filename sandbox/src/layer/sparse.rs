//! Packs and unpacks sparse files. A hole is never read or written.
//!
//! As in version 1.0 of GNU tar's sparse format, the entry starts with a map: decimal lines with
//! the number of extents, then each one's offset and length, padded to 512 bytes. The extents' data
//! follow.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::cancel;

/// The PAX record with the file's length. It marks the entry as sparse.
pub(super) const REAL_SIZE: &str = "GNU.sparse.realsize";
/// The PAX record in which other archivers put the file's path.
pub(super) const REAL_PATH: &str = "GNU.sparse.name";
pub(super) const VERSION: [(&str, &str); 2] =
    [("GNU.sparse.major", "1"), ("GNU.sparse.minor", "0")];

pub(super) const BLOCK: usize = 4096;
const TAR_BLOCK: usize = 512;
/// Limits the size of the map in memory. A file with this many extents has at least 64 GiB of data.
const MAX_EXTENTS: u64 = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    pub(super) offset: u64,
    pub(super) length: u64,
}

fn too_many_extents() -> io::Error {
    io::Error::other(format!("the file has more than the limit of {MAX_EXTENTS} holes"))
}

/// Where a file has data. `None` if it has no hole.
pub(super) fn extents(file: &File, size: u64) -> io::Result<Option<Vec<Extent>>> {
    let find = |from| match seek(file, from) {
        Err(Errno::NXIO) => Ok(size),
        found => found.map(|offset| offset.min(size)),
    };
    if find(SeekFrom::Hole(0))? == size {
        return Ok(None);
    }
    let (mut extents, mut end) = (Vec::new(), 0);
    // A file that ends in a hole gets an empty last extent.
    while end < size {
        cancel::check()?;
        let offset = find(SeekFrom::Data(end))?;
        end = find(SeekFrom::Hole(offset))?;
        extents.push(Extent { offset, length: end - offset });
        if extents.len() as u64 > MAX_EXTENTS {
            return Err(too_many_extents());
        }
    }
    Ok(Some(extents))
}

pub(super) fn encode_map(extents: &[Extent]) -> Vec<u8> {
    let mut map = format!("{}\n", extents.len());
    for Extent { offset, length } in extents {
        let _ = writeln!(map, "{offset}\n{length}");
    }
    let mut map = map.into_bytes();
    map.resize(map.len().next_multiple_of(TAR_BLOCK), 0);
    map
}

pub(super) fn decode_map(content: &mut impl Read, size: u64) -> io::Result<Vec<Extent>> {
    let malformed = || io::Error::other("the map of the sparse file is malformed");
    let (mut block, mut position) = ([0; TAR_BLOCK], TAR_BLOCK);
    let mut number = || -> io::Result<u64> {
        let mut value = 0_u64;
        loop {
            if position == TAR_BLOCK {
                content.read_exact(&mut block)?;
                position = 0;
            }
            position += 1;
            value = match block[position - 1] {
                b'\n' => return Ok(value),
                digit @ b'0'..=b'9' => {
                    value.checked_mul(10).and_then(|tens| tens.checked_add((digit - b'0').into()))
                }
                _ => None,
            }
            .ok_or_else(malformed)?;
        }
    };
    let count = number()?;
    if count > MAX_EXTENTS {
        return Err(too_many_extents());
    }
    let mut end = 0;
    (0..count)
        .map(|_| {
            let (offset, length) = (number()?, number()?);
            end = offset
                .checked_add(length)
                .filter(|next| offset >= end && *next <= size)
                .ok_or_else(malformed)?;
            Ok(Extent { offset, length })
        })
        .collect()
}

/// Reads the extents of a file one after another.
pub(super) struct ExtentReader<'a> {
    pub(super) file: &'a File,
    pub(super) extents: &'a mut [Extent],
}

impl Read for ExtentReader<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        cancel::check()?;
        while self.extents.first().is_some_and(|extent| extent.length == 0) {
            self.extents.split_off_first_mut();
        }
        let Some(Extent { offset, length }) = self.extents.first_mut() else { return Ok(0) };
        let wanted = (*length).min(bytes.len() as u64) as usize;
        let read = match self.file.read_at(&mut bytes[..wanted], *offset)? {
            // A file that has shrunk meanwhile must still fill its entry.
            0 => {
                bytes[..wanted].fill(0);
                wanted
            }
            read => read,
        };
        *offset += read as u64;
        *length -= read as u64;
        Ok(read)
    }
}

/// Fills an empty file, and returns how many bytes it wrote. Blocks of zeros become holes too.
pub(super) fn write(
    file: &File,
    size: u64,
    extents: &[Extent],
    content: &mut impl Read,
    buffer: &mut [u8],
) -> io::Result<u64> {
    let (mut written, mut end) = (0, 0);
    for Extent { mut offset, mut length } in extents.iter().copied() {
        while length > 0 {
            cancel::check()?;
            let wanted = length.min(buffer.len() as u64) as usize;
            let chunk = &mut buffer[..wanted];
            content.read_exact(chunk)?;
            let is_zero = |position: usize| {
                chunk[position..].chunks(BLOCK).next().is_none_or(|b| b == &[0; BLOCK][..b.len()])
            };
            let mut blocks = (0..wanted).step_by(BLOCK);
            while let Some(start) = blocks.find(|position| !is_zero(*position)) {
                let stop = blocks.find(|position| is_zero(*position)).unwrap_or(wanted);
                file.write_all_at(&chunk[start..stop], offset + start as u64)?;
                written += (stop - start) as u64;
                end = offset + stop as u64;
            }
            offset += wanted as u64;
            length -= wanted as u64;
        }
    }
    if end < size {
        file.set_len(size)?;
    }
    Ok(written)
}
