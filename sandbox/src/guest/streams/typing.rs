//! Makes a copy give way to someone who is typing.
//!
//! A session's streams share one link, so a keystroke's echo waits behind all of a copy that is on
//! its way. A copy that is slower than the link leaves nothing to wait behind.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_protocol::tunnel::CHUNK_BYTES;

/// Longer than the pause between two keys of a word.
const TYPING_TIME: Duration = Duration::from_millis(500);

/// With a pause after each chunk, a copy still moves about 50 MB a second.
const PAUSE: Duration = Duration::from_millis(1);

/// When a key was last pressed in any of the guest's terminals.
#[derive(Clone, Default)]
pub(super) struct Typing(Arc<Mutex<Option<Instant>>>);

impl Typing {
    fn last_key(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().expect("no panic holds this lock")
    }

    pub(super) fn note_key(&self, now: Instant) {
        *self.last_key() = Some(now);
    }

    /// The result blocks, so it is for a copy's own thread.
    pub(super) fn give_way<W: Write>(self, out: W) -> GivingWay<W> {
        GivingWay { out, typing: self, room: CHUNK_BYTES }
    }
}

pub(super) struct GivingWay<W> {
    out: W,
    typing: Typing,
    /// How much may be written before the next pause.
    room: usize,
}

impl<W: Write> Write for GivingWay<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.typing.last_key().is_none_or(|at| at.elapsed() > TYPING_TIME) {
            return self.out.write(bytes);
        } else if self.room == 0 {
            self.out.flush()?;
            std::thread::sleep(PAUSE);
            self.room = CHUNK_BYTES;
        }
        let length = self.out.write(&bytes[..bytes.len().min(self.room)])?;
        self.room -= length;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_goes_in_single_chunks_only_while_someone_types() {
        let (typing, mut copied) = (Typing::default(), Vec::new());
        let bytes = Vec::from_iter((0..3 * CHUNK_BYTES).map(|at| at as u8));
        let mut out = typing.clone().give_way(&mut copied);
        assert_eq!(out.write(&bytes).unwrap(), bytes.len());
        typing.note_key(Instant::now() + Duration::from_secs(3600));
        assert_eq!(out.write(&bytes).unwrap(), CHUNK_BYTES);
        out.write_all(&bytes[CHUNK_BYTES..]).unwrap();
        assert!(copied == bytes.repeat(2));
    }
}
