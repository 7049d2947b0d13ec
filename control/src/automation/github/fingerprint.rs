//! Recognising one event of GitHub's that arrives over several channels: a poll, a user's webhook,
//! or the App's.
//!
//! GitHub gives an event a different id on each, so it is known by what it is about and by its
//! time.

use berth_protocol::Digest;
use berth_protocol::trigger::GitHubEvent;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::event::Happening;

/// How far two channels may disagree about an event's time.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// The same for every copy of the event, and for a later event that repeats it.
    pub(crate) fingerprint: Digest,
    /// A channel brings each event once.
    pub(crate) channel: String,
    pub(crate) times: Times,
    /// Whether the same thing can happen again, as when a label is removed and added back.
    can_repeat: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    /// From the feed, or when a webhook arrived.
    pub(crate) event_at: Timestamp,
    /// From the payload, which keeps it if GitHub delivers late.
    pub(crate) changed_at: Option<Timestamp>,
}

/// An earlier delivery with the same fingerprint.
pub(crate) struct Seen {
    pub(crate) event_id: String,
    pub(crate) channel: String,
    pub(crate) times: Times,
}

impl Times {
    fn is_near(self, other: Self) -> bool {
        let all = |times: Self| [Some(times.event_at), times.changed_at].into_iter().flatten();
        all(self).any(|one| all(other).any(|another| one.duration_since(another).abs() <= MAX_SKEW))
    }
}

impl Identity {
    pub(crate) fn of(channel: String, happening: &Happening, payload: &Value) -> Self {
        let Happening { event, action, number, .. } = happening;
        let pushed = [&payload["after"], &payload["head"], &payload["pull_request"]["head"]["sha"]];
        let pushed = pushed.into_iter().find(|commit| commit.is_string());
        let (subject, item) = match event {
            GitHubEvent::Push => (json!([payload["ref"], pushed]), &Value::Null),
            GitHubEvent::PullRequest if action == "synchronize" => {
                (json!(pushed), &payload["pull_request"])
            }
            GitHubEvent::PullRequest | GitHubEvent::Issues => {
                let item =
                    &payload[if *event == GitHubEvent::Issues { "issue" } else { "pull_request" }];
                let label = action.ends_with("labeled").then_some(&payload["label"]["name"]);
                (
                    json!([
                        label,
                        action.ends_with("assigned").then_some(&payload["assignee"]["login"])
                    ]),
                    item,
                )
            }
            GitHubEvent::IssueComment | GitHubEvent::ReviewComment => {
                (payload["comment"]["id"].clone(), &payload["comment"])
            }
            GitHubEvent::Review => (payload["review"]["id"].clone(), &Value::Null),
            GitHubEvent::Release => (payload["release"]["id"].clone(), &Value::Null),
        };
        let changed_at = match event {
            GitHubEvent::Push => payload["repository"]["pushed_at"]
                .as_i64()
                .and_then(|at| Timestamp::from_second(at).ok()),
            _ => item["updated_at"].as_str().and_then(|at| at.parse().ok()),
        };
        Self {
            fingerprint: Digest::of(
                json!([super::key(&happening.repository), event, action, number, subject])
                    .to_string(),
            ),
            channel,
            times: Times { event_at: happening.time, changed_at },
            can_repeat: !["opened", "created", "submitted", "published"].contains(&action.as_str()),
        }
    }

    /// The id of the event that this is another copy of: the oldest that its channel has not
    /// brought yet.
    pub(crate) fn copy_of<'a>(&self, earlier: &'a [Seen]) -> Option<&'a str> {
        let has_brought = |id: &str| {
            earlier.iter().any(|seen| seen.event_id == id && seen.channel == self.channel)
        };
        let mut candidates =
            earlier.iter().filter(|seen| !self.can_repeat || self.times.is_near(seen.times));
        candidates.find(|seen| !has_brought(&seen.event_id)).map(|seen| seen.event_id.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each arrival is a channel, a minute and a payload. Returns the event that each belongs to.
    fn events(event: GitHubEvent, arrivals: &[(&str, i64, &Value)]) -> String {
        let mut seen: Vec<(Digest, Seen)> = Vec::new();
        for (number, (channel, minute, payload)) in arrivals.iter().enumerate() {
            let (repository, time) = (
                "https://github.com/acme/app".parse().unwrap(),
                Timestamp::from_second(minute * 60).unwrap(),
            );
            let happening =
                Happening::read(event, repository, "octo".into(), time, payload).unwrap();
            let identity = Identity::of(channel.to_string(), &happening, payload);
            let alike = seen.iter().filter(|(fingerprint, _)| *fingerprint == identity.fingerprint);
            let alike: Vec<_> = alike
                .map(|(_, it)| Seen {
                    event_id: it.event_id.clone(),
                    channel: it.channel.clone(),
                    times: it.times,
                })
                .collect();
            let event_id = identity.copy_of(&alike).map_or(number.to_string(), String::from);
            seen.push((
                identity.fingerprint,
                Seen { event_id, channel: identity.channel, times: identity.times },
            ));
        }
        seen.into_iter().map(|(_, seen)| seen.event_id).collect()
    }

    #[test]
    fn a_comment_is_one_event_on_every_channel_however_late() {
        let comment = |id: u32| json!({"action": "created", "issue": {"number": 1}, "comment": {"id": id, "body": "/go"}});
        let (first, second) = (&comment(1), &comment(2));
        let arrivals = [
            ("poll", 0, first),
            ("hook", 900, first),
            ("app", 0, first),
            ("hook", 0, second),
            ("poll", 0, second),
        ];
        assert_eq!(events(GitHubEvent::IssueComment, &arrivals), "00033");
    }

    #[test]
    fn an_action_that_really_repeats_is_a_new_event_each_time() {
        let labelled = |name: &str, at: &str| json!({"action": "labeled", "issue": {"number": 1, "updated_at": at}, "label": {"name": name}});
        let (early, late) =
            (&labelled("bug", "1970-01-01T00:00:00Z"), &labelled("bug", "1970-01-01T01:00:00Z"));
        let issues = |arrivals: &[_]| events(GitHubEvent::Issues, arrivals);
        assert_eq!(
            issues(&[
                ("hook", 0, early),
                ("hook", 1, early),
                ("poll", 0, early),
                ("poll", 1, early)
            ]),
            "0101"
        );
        assert_eq!(issues(&[("poll", 0, early), ("hook", 60, late)]), "01");
        assert_eq!(
            issues(&[("poll", 0, early), ("hook", 60, early)]),
            "00",
            "GitHub delivered it late"
        );
        assert_eq!(
            issues(&[("poll", 0, early), ("hook", 0, &labelled("other", "1970-01-01T00:00:00Z"))]),
            "01"
        );
    }

    #[test]
    fn a_push_has_other_field_names_in_the_feed() {
        let (polled, hooked) = (
            json!({"ref": "refs/heads/a", "head": "ab"}),
            json!({"ref": "refs/heads/a", "after": "ab"}),
        );
        let elsewhere = json!({"ref": "refs/heads/b", "after": "ab"});
        assert_eq!(
            events(
                GitHubEvent::Push,
                &[("poll", 0, &polled), ("hook", 0, &elsewhere), ("hook", 1, &hooked)]
            ),
            "010"
        );
    }
}
