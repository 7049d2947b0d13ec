//! Recognising one event that arrives over several channels: a poll, a user's webhook, or
//! the App's.
//!
//! A host gives the event a different id on each channel, so copies are matched by what they are
//! about, and by their times.

use berth_protocol::Digest;
use berth_protocol::trigger::GitHubEvent;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::event::Event;

/// How far two channels may disagree about an event's time.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// What identifies one delivered copy of an event.
#[derive(Clone, Debug)]
pub(crate) struct Fingerprint {
    /// The same for every copy of the event, and for a later event that repeats it.
    pub(crate) digest: Digest,
    /// The poll or webhook that delivered this copy. A channel delivers each event once.
    pub(crate) channel: String,
    pub(crate) times: Times,
    /// Whether the same thing can happen again, as when a label is removed and added back.
    can_repeat: bool,
}

/// The times by which copies of an event are matched.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Times {
    /// The event's time in the feed, or the time at which its webhook arrived.
    pub(crate) event_at: Timestamp,
    /// The time in the payload, which stays right even if the host delivers late.
    pub(crate) changed_at: Option<Timestamp>,
}

/// An earlier delivery with the same digest.
pub(crate) struct EarlierDelivery {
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

impl Fingerprint {
    pub(crate) fn of(channel: String, event: &Event) -> Self {
        let Event { kind, action, number, identity, .. } = event;
        let repository = super::repository_key(&event.repository);
        let is_first = ["opened", "created", "submitted", "published"].contains(&action.as_str());
        // Some hosts give a review no id, and one person can review twice.
        let lacks_id = matches!(kind, GitHubEvent::Review | GitHubEvent::ReviewComment)
            && !identity.is_number();
        Self {
            digest: Digest::of(json!([repository, kind, action, number, identity]).to_string()),
            channel,
            times: Times { event_at: event.time, changed_at: event.changed_at },
            can_repeat: !is_first || lacks_id,
        }
    }

    /// If this is a copy of an earlier event, returns that event's id. It picks the oldest match
    /// that this channel has not delivered yet.
    pub(crate) fn copy_of<'a>(&self, earlier: &'a [EarlierDelivery]) -> Option<&'a str> {
        let is_delivered = |id: &str| {
            earlier.iter().any(|seen| seen.event_id == id && seen.channel == self.channel)
        };
        let mut candidates =
            earlier.iter().filter(|seen| !self.can_repeat || self.times.is_near(seen.times));
        candidates.find(|seen| !is_delivered(&seen.event_id)).map(|seen| seen.event_id.as_str())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::forge::github::parse_event;

    /// Each arrival is a channel, a minute and a payload. Returns the event that each belongs to.
    fn events(kind: GitHubEvent, arrivals: &[(&str, i64, &Value)]) -> String {
        let mut seen: Vec<(Digest, EarlierDelivery)> = Vec::new();
        for (number, (channel, minute, payload)) in arrivals.iter().enumerate() {
            let (repository, time) = (
                "https://github.com/acme/app".parse().unwrap(),
                Timestamp::from_second(minute * 60).unwrap(),
            );
            let event = parse_event(kind, repository, "octo".into(), time, payload).unwrap();
            let fingerprint = Fingerprint::of(channel.to_string(), &event);
            let alike = seen.iter().filter(|(digest, _)| *digest == fingerprint.digest);
            let alike: Vec<_> = alike
                .map(|(_, earlier)| EarlierDelivery {
                    event_id: earlier.event_id.clone(),
                    channel: earlier.channel.clone(),
                    times: earlier.times,
                })
                .collect();
            let event_id = fingerprint.copy_of(&alike).map_or(number.to_string(), String::from);
            seen.push((
                fingerprint.digest,
                EarlierDelivery {
                    event_id,
                    channel: fingerprint.channel,
                    times: fingerprint.times,
                },
            ));
        }
        seen.into_iter().map(|(_, seen)| seen.event_id).collect()
    }

    #[test]
    fn a_comment_is_one_event_on_every_channel_however_late() {
        let comment = |id: u32| {
            let comment = json!({"id": id, "body": "/go"});
            json!({"action": "created", "issue": {"number": 1}, "comment": comment})
        };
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
        let labelled = |name: &str, at: &str| {
            let issue = json!({"number": 1, "updated_at": at});
            json!({"action": "labeled", "issue": issue, "label": {"name": name}})
        };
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
