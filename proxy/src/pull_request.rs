//! Opens a session's pull request and updates its description. The proxy does this because only it
//! has the token.

use berth_protocol::Digest;
use berth_protocol::github::{Api, session_link};
use berth_protocol::lease::{Plan, PullRequestSpec};
use http::Method;
use serde_json::{Value, json};

use crate::{Proxy, ProxyError};

/// Within GitHub's limits, with room for the link and for what others add.
const MAX_BODY: usize = 50_000;
const MAX_TITLE: usize = 256;

/// A hidden comment that ends berth's part of a body. It holds the fingerprints of the title and of
/// that part.
const MARKER: &str = "<!-- berth-description ";

impl Proxy {
    /// Opens a pull request for the plan's branch, or updates the one that is open. Returns its
    /// URL. `title` and `url` are the session's.
    pub async fn open_pull_request(
        &self,
        plan: &Plan,
        title: &str,
        url: &str,
        spec: &PullRequestSpec,
    ) -> Result<String, ProxyError> {
        let repository = plan.repositories.get(spec.repository);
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
            format!("{:.MAX_TITLE$}", spec.title.as_deref().unwrap_or(title)).trim().to_owned();
        let text = spec.reply.as_deref().unwrap_or_default().replace(MARKER, "<!-- ");
        let text = format!("{text:.MAX_BODY$}\n\n{}", session_link(url));

        let head = format!("{}:{branch}", name.split('/').next().unwrap_or_default());
        let query = url::form_urlencoded::Serializer::new(String::new())
            .append_pair("head", &head)
            .finish();
        let (_, open) = call(Method::GET, &format!("{pulls}?state=open&{query}"), None).await?;
        let (status, response) = match open[0]["number"].as_u64() {
            Some(number) => match fields_to_update(&open[0], &title, &text, spec) {
                changes if changes == json!({}) => (200, open[0].clone()),
                changes => {
                    call(Method::PATCH, &format!("{pulls}/{number}"), Some(&changes)).await?
                }
            },
            None => {
                let pull = json!({
                    "title": title,
                    "head": branch,
                    "base": spec.base,
                    "body": with_marker(&fingerprint(&title), &text),
                    "draft": spec.draft,
                });
                call(Method::POST, &pulls, Some(&pull)).await?
            }
        };
        if let Some(url) = response["html_url"].as_str() {
            return Ok(url.to_owned());
        }
        let why = failure_reason(&response, &spec.base);
        Err(ProxyError::Call(format!(
            "{branch} is pushed, but {pulls} refused the pull request (HTTP {status}): {why}"
        )))
    }
}

/// Explains an error response of GitHub's pull request API.
fn failure_reason(response: &Value, base: &str) -> String {
    let error = &response["errors"][0];
    match error["message"].as_str() {
        None if error["field"] == "base" => {
            format!("there is no branch {base}. Name another with --base")
        }
        message => message
            .or(response["message"].as_str())
            .unwrap_or("only GitHub and GitHub Enterprise are supported")
            .into(),
    }
}

/// A short digest that ignores line endings and surrounding space, because GitHub's editor changes
/// both.
fn fingerprint(text: &str) -> String {
    Digest::of(text.replace('\r', "").trim()).hex()[..12].to_owned()
}

fn with_marker(title_fingerprint: &str, text: &str) -> String {
    format!("{}\n\n{MARKER}{title_fingerprint} {} -->", text.trim(), fingerprint(text))
}

/// Returns the fields of an open pull request to change. Text that a person has edited is left
/// alone, and so is everything after the marker.
fn fields_to_update(pull: &Value, title: &str, text: &str, spec: &PullRequestSpec) -> Value {
    let (old_title, old_body) =
        (pull["title"].as_str().unwrap_or_default(), pull["body"].as_str().unwrap_or_default());
    let mut changes = json!({});
    if spec.sets_base && pull["base"]["ref"] != spec.base {
        changes["base"] = json!(spec.base);
    }
    let berth_part = old_body.split_once(MARKER).and_then(|(old_text, rest)| {
        let (fingerprints, added) = rest.split_once(" -->")?;
        let (title_fingerprint, text_fingerprint) = fingerprints.split_once(' ')?;
        (text_fingerprint == fingerprint(old_text)).then_some((title_fingerprint, added))
    });
    let is_berth_title = berth_part
        .is_some_and(|(title_fingerprint, _)| title_fingerprint == fingerprint(old_title));
    let is_retitled = spec.sets_title || is_berth_title;
    if is_retitled && title != old_title {
        changes["title"] = json!(title);
    }
    if let Some((title_fingerprint, added)) = berth_part {
        let body = with_marker(
            &if is_retitled { fingerprint(title) } else { title_fingerprint.into() },
            text,
        ) + added;
        if body != old_body {
            changes["body"] = json!(body);
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(title: &str, body: &str, spec: &PullRequestSpec) -> Value {
        fields_to_update(
            &json!({"title": title, "body": body, "base": {"ref": "main"}}),
            "New",
            "new",
            spec,
        )
    }

    #[test]
    fn only_what_berth_wrote_is_rewritten() {
        let (usual, old) =
            (&PullRequestSpec::default(), with_marker(&fingerprint("Old"), "old\ntext"));
        let new = with_marker(&fingerprint("New"), "new");
        assert_eq!(changes("Old", &old, usual), json!({"title": "New", "body": new}));
        assert_eq!(changes("New", &new, usual), json!({}));
        let appended = format!("{}\r\nA bot's summary", old.replace('\n', "\r\n"));
        assert_eq!(changes("Old", &appended, usual)["body"], format!("{new}\r\nA bot's summary"));
        assert_eq!(
            changes("Theirs", &old, usual),
            json!({"body": with_marker(&fingerprint("Old"), "new")})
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
