//! Detects host settings that deny user namespaces, and says how to change each.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use berth_protocol::Digest;

use crate::error::{Result, SandboxError};

fn has_value(proc: &Path, file: &str, value: &str) -> bool {
    std::fs::read_to_string(proc.join(file)).is_ok_and(|text| text.trim() == value)
}

/// Fails if the host allows no user namespaces, which every container needs, even under root. The
/// error is one line, because a pod's status shows only the last line.
pub(crate) fn check_limit(proc: &Path) -> Result<()> {
    if has_value(proc, "sys/user/max_user_namespaces", "0") {
        return Err(SandboxError::new(
            "containers need user namespaces, but the sysctl user.max_user_namespaces is 0 on \
             this host. Set it to 16384 (on Bottlerocket, in settings.kernel.sysctl), or in \
             Kubernetes use the isolation sidecar",
        ));
    }
    Ok(())
}

/// What a non-root user must change before `program` can use a user namespace, if anything.
pub(super) fn advice(proc: &Path, program: &Path) -> Option<String> {
    if has_value(proc, "sys/kernel/unprivileged_userns_clone", "0") {
        return Some(
            "This host allows only root to create user namespaces. To allow all users, run:\n  \
             echo kernel.unprivileged_userns_clone=1 | sudo tee /etc/sysctl.d/berth.conf && sudo \
             sysctl --system"
                .into(),
        );
    }
    let is_restricted = has_value(proc, "sys/kernel/apparmor_restrict_unprivileged_userns", "1");
    (is_restricted && has_value(proc, "self/attr/current", "unconfined")).then(|| {
        let command = profile_command(program);
        format!(
            "AppArmor denies user namespaces to programs with no profile. To install berth's, \
             run:\n  {command}"
        )
    })
}

/// Each copy of berth gets a profile of its own, which grants only `userns`.
fn profile_command(program: &Path) -> String {
    let name = format!("berth-{:.8}", Digest::of(program.as_os_str().as_bytes()).hex());
    // Octal escapes keep the path literal, both to AppArmor's patterns and inside the shell's
    // quotes.
    let escape = |&byte: &u8| {
        if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("\\{byte:03o}")
        }
    };
    let path: String = program.as_os_str().as_bytes().iter().map(escape).collect();
    let profile = format!("abi <abi/4.0>, profile {name} {path} flags=(unconfined) {{ userns, }}");
    let file = format!("/etc/apparmor.d/{name}");
    format!("printf '%s\\n' '{profile}' | sudo tee {file} && sudo apparmor_parser -r {file}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proc(files: &[(&str, &str)]) -> tempfile::TempDir {
        let proc = tempfile::tempdir().unwrap();
        for (file, value) in files {
            let path = proc.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{value}\n")).unwrap();
        }
        proc
    }

    #[test]
    fn a_limit_of_zero_is_refused_by_the_sysctls_name() {
        let check = |value| check_limit(proc(&[("sys/user/max_user_namespaces", value)]).path());
        assert!(check("0").unwrap_err().to_string().contains("user.max_user_namespaces is 0"));
        check("10").unwrap();
    }

    #[test]
    fn a_profile_is_advised_only_for_an_unconfined_program_on_a_restricted_host() {
        let advise = |restricted, label| {
            let files = [
                ("sys/kernel/apparmor_restrict_unprivileged_userns", restricted),
                ("self/attr/current", label),
            ];
            advice(proc(&files).path(), "/home/o'neil/my bin/berth".as_ref())
        };
        let advice = advise("1", "unconfined").unwrap();
        assert!(advice.contains(
            r" /home/o\047neil/my\040bin/berth flags=(unconfined) { userns, }' | sudo tee /etc/"
        ));
        assert_eq!((advise("0", "unconfined"), advise("1", "berth (unconfined)")), (None, None));
    }
}
