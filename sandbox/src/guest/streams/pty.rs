//! A pseudo-terminal, and the `TERM` that programs in it get.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use berth_protocol::tunnel::exec::Size;
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{self, InputModes, OptionalActions, SpecialCodeIndex, Winsize};

/// What nearly every terminal can act as, and what the console's is.
const DEFAULT_NAME: &str = "xterm-256color";

const TERMINFO_DIRS: [&str; 4] =
    ["/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo"];

/// The guest's side of a terminal. The terminal hangs up when this and its copies are closed.
pub(super) struct Pty(OwnedFd);

impl Pty {
    /// Also returns the command's side.
    pub(super) fn open(size: Size) -> io::Result<(Self, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let peer = ioctl_tiocgptpeer(&master, flags)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        // Otherwise a backspace would erase only the last byte of a character.
        let mut modes = termios::tcgetattr(&peer)?;
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&peer, OptionalActions::Now, &modes)?;
        let pty = Self(master);
        pty.resize(size);
        Ok((pty, peer))
    }

    pub(super) fn descriptor(&self) -> io::Result<OwnedFd> {
        self.0.try_clone()
    }

    pub(super) fn resize(&self, size: Size) {
        let Size { columns, rows } = size.usable();
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // This cannot fail on an open terminal.
        let _ = termios::tcsetwinsize(&self.0, size);
    }

    /// The process group that gets the keys.
    pub(super) fn foreground(&self) -> Option<Pid> {
        termios::tcgetpgrp(&self.0).ok()
    }

    /// The key that ends input, which is usually Ctrl-D.
    pub(super) fn end_of_input_key(&self) -> u8 {
        termios::tcgetattr(&self.0).map_or(4, |modes| modes.special_codes[SpecialCodeIndex::VEOF])
    }
}

/// The client's `TERM` if the image has its description. Programs refuse to start without one.
pub(super) fn known_name(asked: &str) -> &str {
    choose_name(asked, |name| {
        let file = format!("{}/{name}", &name[..1]);
        TERMINFO_DIRS.iter().any(|dir| Path::new(dir).join(&file).is_file())
    })
}

fn choose_name(asked: &str, is_known: impl Fn(&str) -> bool) -> &str {
    let is_plain = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
    };
    let mut names = [asked, DEFAULT_NAME, "xterm"].into_iter();
    names.find(|name| is_plain(name) && is_known(name)).unwrap_or(DEFAULT_NAME)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_that_the_image_does_not_know_becomes_an_xterm() {
        let usual = |name: &str| ["screen", "xterm", "xterm-256color"].contains(&name);
        assert_eq!(choose_name("screen", usual), "screen");
        assert_eq!(choose_name("xterm-kitty", usual), "xterm-256color");
        assert_eq!(choose_name("xterm-kitty", |name| name == "xterm"), "xterm");
        assert_eq!(choose_name("screen", |_| false), "xterm-256color");
        for odd in ["", "../x", "é"] {
            assert_eq!(choose_name(odd, |_| true), "xterm-256color");
        }
    }
}
