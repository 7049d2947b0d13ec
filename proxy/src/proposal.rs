//! Opening a session's pull request and keeping its description current, with the token that only
//! its proxy has.

use berth_protocol::Digest;
use berth_protocol::github::{Api, session_link};
use berth_protocol::lease::{Plan, PullRequestSpec};
use http::Method;
use serde_json::{Value, json};

use crate::{Proxy, ProxyError};

/// Within GitHub's limits, with room for the link and for what others add.
const MAX_BODY: usize = 50_000;
const MAX_TITLE: usize = 256;

/// It ends berth's part of a body, and does not show on GitHub. Digests of the title and of that
/// part follow it.
const MARK: &str = "<!-- berth-description ";

impl Proxy {
    /// Returns the address of the pull request of the plan's branch, which may have been open
    /// already.
    pub async fn propose(
        &self,
        plan: &Plan,
        title: &str,
        url: &str,
        proposal: &PullRequestSpec,
    ) -> Result<String, ProxyError> {
        let repository = plan.repositories.get(proposal.repository);
        let repository =
            repository.ok_or(ProxyError::Call("the session has no such repository".into()))?;
        let (branch, name) = (&plan.branch, repository.name());
        let pulls =
            Api::of(repository.host(), repository.port()).url(&format!("/repos/{name}/pulls"));
        let call = async |method, url: &str, json: Option<&Value>| {
            let (status, body) = self.send(method, url, json).await?;
            Ok::<_, ProxyError>((
                status,
                serde_json::from_slice::<Value>(&body).unwrap_or_default(),
            ))
        };
        let title =
            format!("{:.MAX_TITLE$}", proposal.title.as_deref().unwrap_or(title)).trim().to_owned();
        let text = proposal.reply.as_deref().unwrap_or_default().replace(MARK, "<!-- ");
        let text = format!("{text:.MAX_BODY$}\n\n{}", session_link(url));

        let head = format!("{}:{branch}", name.split('/').next().unwrap_or_default());
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("head", &head)
            .finish();
        let (_, open) = call(Method::GET, &format!("{pulls}?state=open&{query}"), None).await?;
        let (status, answer) = match open[0]["number"].as_u64() {
            Some(number) => match update(&open[0], &title, &text, proposal) {
                changes if changes == json!({}) => (200, open[0].clone()),
                changes => {
                    call(Method::PATCH, &format!("{pulls}/{number}"), Some(&changes)).await?
                }
            },
            None => {
                let (base, draft, body) =
                    (&proposal.base, proposal.draft, marked(&fingerprint(&title), &text));
                let pull = json!({"title": title, "head": branch, "base": base, "body": body, "draft": draft});
                call(Method::POST, &pulls, Some(&pull)).await?
            }
        };
        answer["html_url"].as_str().map(str::to_owned).ok_or_else(|| {
            let said = match (answer["errors"][0]["field"].as_str(), answer["errors"][0]["message"].as_str()) {
                (Some("base"), None) => format!("there is no branch {}. Name another with --base", proposal.base),
                (_, message) => message
                    .or(answer["message"].as_str())
                    .unwrap_or("only GitHub and GitHub Enterprise are supported")
                    .into(),
            };
            ProxyError::Call(format!(
                "{branch} is pushed, and {pulls} refused a pull request with status {status}: {said}"
            ))
        })
    }
}

/// GitHub's editor saves a text with other line ends, and trims it.
fn fingerprint(text: &str) -> String {
    Digest::of(text.replace('\r', "").trim()).hex()[..12].to_owned()
}

fn marked(title_fingerprint: &str, text: &str) -> String {
    format!("{}\n\n{MARK}{title_fingerprint} {} -->", text.trim(), fingerprint(text))
}

/// The fields of an open pull request to change. What a person has edited stays, as does all that
/// follows the mark.
fn update(pull: &Value, title: &str, text: &str, proposal: &PullRequestSpec) -> Value {
    let (old_title, old_body) =
        (pull["title"].as_str().unwrap_or_default(), pull["body"].as_str().unwrap_or_default());
    let mut changes = json!({});
    if proposal.sets_base && pull["base"]["ref"] != proposal.base {
        changes["base"] = json!(proposal.base);
    }
    let own_part = old_body.split_once(MARK).and_then(|(old_text, rest)| {
        let (fingerprints, added) = rest.split_once(" -->")?;
        let (of_title, of_text) = fingerprints.split_once(' ')?;
        (of_text == fingerprint(old_text)).then_some((of_title, added))
    });
    let is_own_title = own_part.is_some_and(|(of_title, _)| of_title == fingerprint(old_title));
    let is_retitled = proposal.sets_title || is_own_title;
    if is_retitled && title != old_title {
        changes["title"] = json!(title);
    }
    if let Some((of_title, added)) = own_part {
        let body =
            marked(&if is_retitled { fingerprint(title) } else { of_title.into() }, text) + added;
        if body != old_body {
            changes["body"] = json!(body);
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(title: &str, body: &str, proposal: &PullRequestSpec) -> Value {
        update(
            &json!({"title": title, "body": body, "base": {"ref": "main"}}),
            "New",
            "new",
            proposal,
        )
    }

    #[test]
    fn only_what_berth_wrote_is_rewritten() {
        let (usual, old) = (&PullRequestSpec::default(), marked(&fingerprint("Old"), "old\ntext"));
        let new = marked(&fingerprint("New"), "new");
        assert_eq!(changes("Old", &old, usual), json!({"title": "New", "body": new}));
        assert_eq!(changes("New", &new, usual), json!({}));
        let appended = format!("{}\r\nA bot's summary", old.replace('\n', "\r\n"));
        assert_eq!(changes("Old", &appended, usual)["body"], format!("{new}\r\nA bot's summary"));
        assert_eq!(
            changes("Theirs", &old, usual),
            json!({"body": marked(&fingerprint("Old"), "new")})
        );
        assert_eq!(changes("Old", &old.replace("text", "edited"), usual), json!({}));
        assert_eq!(changes("Theirs", "A person's own", usual), json!({}));
    }

    #[test]
    fn a_title_and_a_base_that_the_user_names_are_set() {
        let named = PullRequestSpec {
            base: "v2".into(),
            sets_title: true,
            sets_base: true,
            ..PullRequestSpec::default()
        };
        assert_eq!(changes("Theirs", "", &named), json!({"title": "New", "base": "v2"}));
    }
}
