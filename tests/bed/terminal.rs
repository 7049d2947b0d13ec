//! A user's terminal, with a program running in it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{Bed, await_value, eventually};

pub(crate) struct Terminal {
    pub(crate) process: Child,
    master: File,
    /// What has been shown since the last text that was awaited.
    unread: Arc<Mutex<Vec<u8>>>,
}

impl Bed {
    /// Starts a command in a terminal of 100 columns and 30 rows.
    pub(crate) fn in_terminal(&self, command: &Command) -> Terminal {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        set_size(&master, 100, 30);
        let peer = || ioctl_tiocgptpeer(&master, flags).unwrap();
        let variables = command.get_envs().filter_map(|(name, value)| Some((name, value?)));
        let process = Command::new("/usr/bin/setsid")
            .arg("--ctty")
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(variables)
            .env("TERM", "xterm-kitty")
            .current_dir(&self.scratch)
            .stdin(peer())
            .stdout(peer())
            .stderr(peer())
            .spawn()
            .unwrap();
        let unread = Arc::<Mutex<Vec<u8>>>::default();
        let (mut reader, shown) = (master.try_clone().unwrap(), unread.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Terminal { process, master, unread }
    }
}

fn set_size(master: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}

impl Terminal {
    pub(crate) fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    pub(crate) fn resize(&self, columns: u16, rows: u16) {
        set_size(&self.master, columns, rows);
    }

    /// Waits for a text after the last one that was awaited, and returns what came between them.
    #[track_caller]
    pub(crate) fn see(&self, text: &str) -> String {
        let find = |shown: &[u8]| shown.windows(text.len()).position(|at| at == text.as_bytes());
        let shown = || String::from_utf8_lossy(&self.unread.lock().unwrap()).into_owned();
        await_value(text, shown, |shown| shown.contains(text));
        let mut unread = self.unread.lock().unwrap();
        let start = find(&unread).unwrap();
        let before = String::from_utf8_lossy(&unread[..start]).into_owned();
        unread.drain(..start + text.len());
        before
    }

    /// Waits for the exit status, and asserts that the terminal was left in its usual mode.
    #[track_caller]
    pub(crate) fn wait(&mut self) -> i32 {
        let status = eventually("the program to exit", || self.process.try_wait().unwrap());
        let modes = tcgetattr(&self.master).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO), "{modes:?}");
        status.code().unwrap_or(-1)
    }
}
