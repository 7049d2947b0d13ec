//! Parses the commands at the start of a push, in git's pkt-line format, and builds the report that
//! rejects them.

use super::Branches;

/// Room for the thousands of `shallow` lines that a shallow clone can send.
pub(crate) const MAX_BYTES: usize = 1 << 20;

/// The largest payload of one pkt-line, after its length and its side band's number.
const MAX_BAND_PAYLOAD: usize = 65515;

/// The ref updates that a push asks for, and the client's capabilities.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Push {
    updates: Vec<Update>,
    capabilities: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct Update {
    name: String,
    /// What the ref is to point to. `None` deletes it.
    new: Option<String>,
    /// What the ref points to now, if it exists.
    old: Option<String>,
}

/// Why a push is rejected. No part of it may go upstream.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rejection {
    /// The first denied ref, and why.
    pub(crate) reason: String,
    /// The response from which git prints a reason for each ref, if it asked for one.
    pub(crate) report: Option<Vec<u8>>,
}

/// Why a push's commands cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ParseError {
    #[error("the push is not in git's format")]
    Malformed,
    #[error("the push has more than 1 MiB of commands. Push fewer refs at a time")]
    TooLarge,
    #[error("signed pushes are not allowed. Push with --no-signed")]
    Signed,
}

/// Parses the commands at the start of a request's body. `None` means that more bytes are needed.
pub(crate) fn parse(body: &[u8]) -> Result<Option<Push>, ParseError> {
    let mut push = Push::default();
    let mut rest = body;
    loop {
        if body.len() - rest.len() > MAX_BYTES {
            return Err(ParseError::TooLarge);
        }
        let Some(digits) = rest.get(..4) else { return Ok(None) };
        let length = digits.iter().try_fold(0, |length, digit| {
            Some(length * 16 + char::from(*digit).to_digit(16)? as usize)
        });
        let line = match length.ok_or(ParseError::Malformed)? {
            0 => return Ok(Some(push)),
            length @ 5..=65520 if length > rest.len() => return Ok(None),
            length @ 5..=65520 => {
                str::from_utf8(&rest[4..length]).map_err(|_| ParseError::Malformed)?
            }
            _ => return Err(ParseError::Malformed),
        };
        rest = &rest[4 + line.len()..];
        let line = line.strip_suffix('\n').unwrap_or(line);
        let command = match line.split_once('\0') {
            Some((command, capabilities)) if push.updates.is_empty() => {
                push.capabilities = capabilities.split_whitespace().map(str::to_owned).collect();
                command
            }
            Some(_) => return Err(ParseError::Malformed),
            None => line,
        };
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["shallow", id] if is_object_id(id) && command == line => {}
            [old, new, name]
                if is_object_id(old)
                    && is_object_id(new)
                    && !name.contains(char::is_control)
                    && name.len() <= 1024 =>
            {
                let is_none = |id: &str| id.bytes().all(|digit| digit == b'0');
                let old = (!is_none(old)).then(|| old.to_owned());
                push.updates.push(Update {
                    name: name.to_owned(),
                    new: (!is_none(new)).then(|| new.to_owned()),
                    old,
                });
            }
            ["push-cert"] => return Err(ParseError::Signed),
            _ => return Err(ParseError::Malformed),
        }
    }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

impl Push {
    /// Whether the push has no commands. git sends such a push to test its login before a large
    /// one.
    pub(crate) fn is_probe(&self) -> bool {
        self.updates.is_empty()
    }

    /// Each existing ref that the push updates, with the commit that the ref points to now.
    pub(crate) fn replaced(&self) -> impl Iterator<Item = (&str, &str)> {
        self.updates
            .iter()
            .filter_map(|update| Some((update.name.as_str(), update.old.as_deref()?)))
    }

    /// The commits that the push sets refs to.
    pub(crate) fn tips(&self) -> Vec<String> {
        self.updates.iter().filter_map(|update| update.new.clone()).collect()
    }

    /// Allows only updates of `branches`, with no deletion and no push options.
    pub(crate) fn check(&self, branches: &Branches) -> Result<(), Rejection> {
        self.reject_if(|update| {
            let deletion =
                || update.new.is_none().then(|| "a session may not delete a branch".into());
            // On some hosts, a push option merges the branch.
            let options = || {
                self.has_capability("push-options")
                    .then(|| "push options are not allowed. Push without -o".into())
            };
            branches.denial_reason(&update.name).or_else(deletion).or_else(options)
        })
    }

    /// Rejects every update, if there is a reason.
    pub(crate) fn reject_for(&self, reason: Option<String>) -> Result<(), Rejection> {
        self.reject_if(|_| reason.clone())
    }

    /// If one update is denied, all are rejected.
    fn reject_if(
        &self,
        denial_reason: impl Fn(&Update) -> Option<String>,
    ) -> Result<(), Rejection> {
        let Some(reason) = self
            .updates
            .iter()
            .find_map(|update| Some(format!("{}: {}", update.name, denial_reason(update)?)))
        else {
            return Ok(());
        };
        let mut report = packet(&[b"unpack ok\n"]);
        for update in &self.updates {
            let why = denial_reason(update).unwrap_or_else(|| {
                "another ref in this push was denied, so nothing was pushed".into()
            });
            report.extend(packet(&[format!("ng {} berth: {why:.1024}\n", update.name).as_bytes()]));
        }
        report.extend(b"0000");
        if self.has_capability("side-band-64k") {
            report = report
                .chunks(MAX_BAND_PAYLOAD)
                .flat_map(|chunk| packet(&[&[1], chunk]))
                .chain(*b"0000")
                .collect();
        }
        let wants_report =
            self.has_capability("report-status") || self.has_capability("report-status-v2");
        Err(Rejection { reason, report: wants_report.then_some(report) })
    }

    fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|asked| asked == capability)
    }
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [format!("{:04x}", payload.len() + 4).as_bytes(), &payload].concat()
}

#[cfg(test)]
mod tests {
    use berth_protocol::egress::Policy;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn body(lines: &[&str]) -> Vec<u8> {
        let lines = lines
            .iter()
            .map(|line| line.replace("ID", &"a".repeat(40)).replace("ZERO", &"0".repeat(40)));
        lines.flat_map(|line| packet(&[line.as_bytes()])).chain(*b"0000").collect()
    }

    fn passes(body: &[u8]) -> bool {
        let branches =
            Branches::from_policy(&Policy { branch: Some("own".into()), ..Policy::default() });
        matches!(parse(body), Ok(Some(push)) if push.check(&branches).is_ok())
    }

    #[test]
    fn commands_are_parsed_only_once_they_are_complete() {
        let body = body(&["shallow ID\n", "ZERO ID refs/heads/own\0 report-status"]);
        assert!((0..body.len()).all(|end| parse(&body[..end]) == Ok(None)));
        assert!(passes(&[&body[..], b"PACK"].concat()));
    }

    #[test]
    fn anything_but_an_update_of_the_sessions_branch_is_denied() {
        for lines in [
            &["ID ID refs/heads/own", "ID ID refs/heads/main"][..],
            &["ID ZERO refs/heads/own"],
            &["ID ID refs/heads/own\0push-options"],
            &["ID ID refs/heads/own", "ID ID refs/heads/own\0push-options"],
            &["shallow ID\0push-options", "ID ID refs/heads/own\0"],
            &["ID ID refs/heads/own\nID ID refs/heads/main"],
            &["push-cert\0report-status"],
            &[""],
        ] {
            assert!(!passes(&body(lines)), "{lines:?}");
        }
        assert!(
            parse(b"+000").is_err()
                && parse(b"0001").is_err()
                && parse(&body(&["shallow ID"; 30_000])).is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn no_single_change_lets_a_second_ref_through(at in 0..208usize, byte: u8) {
            let mut body = body(&["ID ID refs/heads/own\0 a", "ID ID refs/heads/main"]);
            body[at] = byte;
            prop_assert!(!passes(&body) || parse(&body).unwrap().unwrap().updates.len() < 2);
        }
    }
}
