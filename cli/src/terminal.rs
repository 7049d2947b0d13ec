//! Lends the user's terminal to a program in a session, and takes it back in a usable state.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use berth_protocol::tunnel::exec::Size;
use bytes::Bytes;
use rustix::termios::{self, OptionalActions, Termios};

use crate::stdio::{self, Target};

const ENTER_ALTERNATE: &[u8] = b"\x1b[?1049h";
const LEAVE_ALTERNATE: &[u8] = b"\x1b[?1049l";

/// Turns off what a program that did not exit by itself leaves on: colours, a hidden cursor, a
/// character set, application keys, and reports of the mouse, the focus and pastes.
const RESET_MODES: &str = "\x1b[m\x1b[?25h\x1b(B\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\
                           \x1b[?1004l\x1b[?1006l\x1b[?2004l";

/// The size of the user's terminal. It is 0 by 0 if there is none.
pub(crate) fn size() -> Size {
    let found = termios::tcgetwinsize(io::stdout())
        .or_else(|_| termios::tcgetwinsize(io::stdin()))
        .or_else(|_| termios::tcgetwinsize(io::stderr()));
    found.map_or(Size::default(), |size| Size { columns: size.ws_col, rows: size.ws_row })
}

/// Passes every key on as it is typed, until this is dropped.
pub(crate) struct RawKeys(Termios);

impl RawKeys {
    /// `None` if stdin is not a terminal.
    pub(crate) fn enter() -> Result<Option<Self>> {
        let Ok(original) = termios::tcgetattr(io::stdin()) else { return Ok(None) };
        let mut raw = original.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)
            .with_context(|| failure!(LocalError, "cannot put the terminal in raw mode"))?;
        Ok(Some(Self(original)))
    }
}

impl Drop for RawKeys {
    fn drop(&mut self) {
        // The terminal may have closed.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Shows a remote terminal's output on stdout. Dropping it undoes the modes that the output set.
#[derive(Default)]
pub(crate) struct Display {
    has_escapes: bool,
    is_alternate: bool,
    /// The end of the output, in case a sequence is split there.
    tail: Vec<u8>,
}

impl Display {
    pub(crate) async fn show(&mut self, bytes: Bytes) -> Result<()> {
        self.observe(&bytes);
        Target::Stdout.write(bytes).await
    }

    fn observe(&mut self, bytes: &[u8]) {
        self.has_escapes |= bytes.contains(&0x1b);
        self.tail.extend_from_slice(bytes);
        let mut sequences = self.tail.windows(ENTER_ALTERNATE.len());
        if let Some(last) =
            sequences.rfind(|found| [ENTER_ALTERNATE, LEAVE_ALTERNATE].contains(found))
        {
            self.is_alternate = last == ENTER_ALTERNATE;
        }
        self.tail.drain(..self.tail.len().saturating_sub(ENTER_ALTERNATE.len()));
    }

    fn reset(&self) -> Vec<u8> {
        // Both of these move the cursor, so they are sent only where they are needed.
        let leave =
            if self.is_alternate { [&b"\x1b[r"[..], LEAVE_ALTERNATE].concat() } else { Vec::new() };
        [&leave[..], RESET_MODES.as_bytes()].concat()
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if self.has_escapes && io::stdout().is_terminal() {
            // The terminal may have closed.
            let _ = stdio::write_all(io::stdout().as_fd(), &self.reset());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alternate_screen_is_left_only_if_the_output_ended_on_it() {
        for (output, is_left) in [("$ \x1b[?1049hvi", true), ("\x1b[?1049hvi\x1b[?1049l$ ", false)]
        {
            let mut display = Display::default();
            output.as_bytes().chunks(3).for_each(|chunk| display.observe(chunk));
            assert_eq!(display.reset().starts_with(b"\x1b[r\x1b[?1049l"), is_left, "{output:?}");
            display.has_escapes = false;
        }
    }
}
