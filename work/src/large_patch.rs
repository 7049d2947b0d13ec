//! Writes patches of files that are too large for git to hold in the sandbox's memory. Each is
//! streamed as a binary patch of the whole file.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;

use crate::error::Result;
use crate::git::{BlobReader, Change, Entry, Git, MAX_FILE_IN_MEMORY};

const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// How many bytes one line of a binary patch holds.
const LINE_BYTES: usize = 52;

/// The changes of files that are too large, each with its new size.
pub(crate) fn find(git: &Git, old: &str, new: &str) -> Result<Vec<(Change, u64)>> {
    let mut changes = git.changes(old, new)?;
    let is_plain = |entry: &Entry| entry.is_file() || !entry.exists();
    changes.retain(|change| {
        is_plain(&change.old) && is_plain(&change.new) && change.old.id != change.new.id
    });
    let sizes = git.sizes(&changes)?;
    let sized = changes.into_iter().zip(sizes);
    let large = sized.filter(|(_, sizes)| sizes[0].max(sizes[1]) > *MAX_FILE_IN_MEMORY);
    Ok(large.map(|(change, sizes)| (change, sizes[1])).collect())
}

/// Prints one file's patch. `prefix` is the checkout's path in the session's patch.
pub(crate) fn print(git: &Git, prefix: &str, (change, size): &(Change, u64)) -> Result<()> {
    let Change { path, old, new } = change;
    let mut out = BufWriter::new(io::stdout().lock());
    let name = |side: &str| quoted(&[side.as_bytes(), prefix.as_bytes(), &path.0].concat());
    writeln!(out, "diff --git {} {}", name("a/"), name("b/"))?;
    match (old.mode, new.mode) {
        (0, mode) => writeln!(out, "new file mode {mode:o}")?,
        (mode, 0) => writeln!(out, "deleted file mode {mode:o}")?,
        (before, after) if before != after => {
            writeln!(out, "old mode {before:o}\nnew mode {after:o}")?
        }
        _ => {}
    }
    writeln!(out, "index {}..{}\nGIT binary patch\nliteral {size}", old.id, new.id)?;

    let mut deflated = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut outcome = Ok(());
    if change.new.exists() {
        BlobReader::new(git)?.scan(&change.new.id, |piece| {
            if outcome.is_ok() {
                outcome = deflated.write_all(piece).and_then(|()| {
                    let bytes = deflated.get_mut();
                    write_lines(
                        &mut out,
                        bytes.drain(..bytes.len() - bytes.len() % LINE_BYTES).as_slice(),
                    )
                });
            }
        })?;
    }
    outcome?;
    write_lines(&mut out, &deflated.finish()?)?;
    Ok(writeln!(out).and_then(|()| out.flush())?)
}

/// Quotes a name that has unusual bytes, as git does.
fn quoted(name: &[u8]) -> String {
    let is_plain = |byte: &u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
    let escape =
        |byte| if is_plain(byte) { char::from(*byte).to_string() } else { format!("\\{byte:03o}") };
    let text: String = name.iter().map(escape).collect();
    if name.iter().all(is_plain) { text } else { format!("\"{text}\"") }
}

/// Each line is a letter for its length, and then five digits for each four bytes.
fn write_lines(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    for line in bytes.chunks(LINE_BYTES) {
        out.write_all(&[BASE85[9 + line.len()]])?;
        for group in line.chunks(4) {
            let number =
                u32::from_be_bytes(std::array::from_fn(|at| group.get(at).copied().unwrap_or(0)));
            out.write_all(
                &[4, 3, 2, 1, 0].map(|power| BASE85[(number / 85_u32.pow(power) % 85) as usize]),
            )?;
        }
        out.write_all(b"\n")?;
    }
    Ok(())
}
