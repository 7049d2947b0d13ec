//! Removes the pid files and locks of processes from before this start, as a boot would.
//!
//! Process ids start again from 1 in each sandbox, so a stored id often names a live process by
//! chance. A service that finds one believes that it is running already.

use std::fs;
use std::io::Read;
use std::path::Path;

use super::SCRATCH_DIR;

/// How far below `/run` to look.
const MAX_DEPTH: u8 = 3;

/// Folders stay, because no systemd-tmpfiles creates them again. A file that cannot be removed is
/// skipped.
pub(super) fn remove_stale_files() {
    remove_in("/run".as_ref(), MAX_DEPTH, &|path| {
        is_named_as_lock(path) || path.starts_with("/run/lock")
    });
    // Users' files are here too, such as a yarn.lock, so the content must also look like a lock.
    for dir in ["/tmp", "/var/tmp"] {
        remove_in(dir.as_ref(), 0, &|path| is_named_as_lock(path) && starts_with_pid(path));
    }
}

fn remove_in(dir: &Path, depth: u8, is_stale: &dyn Fn(&Path) -> bool) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
        if kind.is_dir() && depth > 0 && path != Path::new(SCRATCH_DIR) {
            remove_in(&path, depth - 1, is_stale);
        } else if kind.is_file() && is_stale(&path) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Such as `nginx.pid`, `.s.PGSQL.5432.lock` or `.X99-lock`.
fn is_named_as_lock(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    matches!(name.rsplit(['.', '-', '_']).next(), Some("pid" | "pidfile" | "lock"))
}

fn starts_with_pid(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(32).read_to_end(&mut start));
    String::from_utf8_lossy(&start)
        .lines()
        .next()
        .is_some_and(|line| line.trim().parse::<u32>().is_ok())
}
