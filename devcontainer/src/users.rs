//! Looking up users in an image's `/etc/passwd` and `/etc/group`.

use std::fs;

use anyhow::{Context, Result};
use berth_sandbox::User;

#[derive(Debug, PartialEq)]
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) ids: User,
    pub(crate) home: String,
    pub(crate) shell: String,
}

impl Account {
    /// `spec` is `USER[:GROUP]`, by name or number. An empty one means root.
    pub(crate) fn find(spec: &str) -> Result<Self> {
        let read =
            |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::find_in(spec, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn find_in(spec: &str, passwd: &str, group: &str) -> Result<Self> {
        let (user, wanted_group) = spec.split_once(':').unwrap_or((spec, ""));
        let user = if matches!(user, "" | "root") { "0" } else { user };
        let users = rows(passwd, 7);
        let mut account = match users.iter().find(|row| row[0] == user || row[2] == user) {
            Some(row) => Self {
                name: row[0].into(),
                ids: User { uid: row[2].parse()?, gid: row[3].parse()?, groups: Vec::new() },
                home: row[5].into(),
                shell: row[6].into(),
            },
            None => {
                let uid =
                    user.parse().ok().with_context(|| format!("the image has no user {user}"))?;
                let (name, home) = if uid == 0 { ("root", "/root") } else { (user, "/") };
                let ids = User { uid, ..User::default() };
                Self { name: name.into(), ids, home: home.into(), shell: String::new() }
            }
        };
        let groups = rows(group, 4);
        if wanted_group.is_empty() {
            let has_member = |row: &&Vec<&str>| row[3].split(',').any(|name| name == account.name);
            let ids = groups.iter().filter(has_member).filter_map(|row| row[2].parse().ok());
            account.ids.groups = ids.collect();
        } else {
            let row = groups.iter().find(|row| row[0] == wanted_group);
            let gid = row.map_or(wanted_group, |row| row[2]).parse().ok();
            account.ids.gid =
                gid.with_context(|| format!("the image has no group {wanted_group}"))?;
        }
        account.ids.groups.insert(0, account.ids.gid);
        Ok(account)
    }

    pub(crate) fn owner(&self) -> (u32, u32) {
        (self.ids.uid, self.ids.gid)
    }

    /// The ids to switch to, or `None` for root.
    pub(crate) fn unless_root(&self) -> Option<User> {
        (self.ids.uid != 0).then(|| self.ids.clone())
    }
}

fn rows(text: &str, fields: usize) -> Vec<Vec<&str>> {
    let rows = text.lines().map(|line| line.split(':').collect::<Vec<_>>());
    rows.filter(|row| row.len() == fields).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number_with_an_optional_group() {
        let passwd = "root:x:0:0::/root:/bin/sh\ndev:x:1000:1001::/home/dev:/bin/zsh\n";
        let find = |spec: &str| {
            let account = Account::find_in(spec, passwd, "sudo:x:27:a,dev\nstaff:x:50:\n").ok()?;
            Some(format!("{} {} {:?}", account.ids.uid, account.home, account.ids.groups))
        };
        for (spec, expected) in [
            ("", Some("0 /root [0]")),
            ("dev", Some("1000 /home/dev [1001, 27]")),
            ("1000:staff", Some("1000 /home/dev [50]")),
            ("7:8", Some("7 / [8]")),
            ("absent", None),
            ("dev:absent", None),
        ] {
            assert_eq!(find(spec).as_deref(), expected, "{spec}");
        }
    }
}
