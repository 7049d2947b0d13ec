//! Opens a session's pull request and updates its description. The proxy does this because only it
//! has the token.

use berth_protocol::forge::{plain_host_message, session_link, split_draft_prefix};
use berth_protocol::lease::{Plan, PullRequestSpec};
use berth_protocol::{Digest, HostRule, Repository};
use http::Method;
use serde_json::Value;

use super::ForgeRules;
use crate::{Proxy, ProxyError};

/// Within every forge's limits, with room for the link, a draft's prefix and what others add.
const MAX_BODY: usize = 50_000;
const MAX_TITLE: usize = 245;

/// A hidden comment that ends berth's part of a body. It holds the fingerprints of the title and of
/// that part.
const MARKER: &str = "<!-- berth-description ";

/// A method, a URL and a body.
pub(crate) type Call = (Method, String, Value);

/// How one kind of git host finds, opens and changes pull requests.
pub(crate) trait PullRequests {
    /// The starts of a title that make a draft. berth writes the first. Empty if a field says it.
    fn draft_prefixes(&self) -> &'static [&'static str] {
        &[]
    }

    /// A description as the host will have it, after the proxy's changes.
    fn as_stored(&self, text: &str) -> String {
        text.to_owned()
    }

    /// A page of open pull requests, among which is the branch's. `None` after the last page.
    fn search_url(&self, repository: &Repository, branch: &str, page: usize) -> Option<String>;

    /// `None` if the JSON is not a pull request.
    fn read(&self, json: &Value) -> Option<OpenRequest>;

    fn open(&self, repository: &Repository, new: &NewRequest) -> Call;

    fn change(&self, repository: &Repository, number: u64, changes: Changes) -> Call;

    /// Explains the response to a call that failed.
    fn failure_reason(&self, status: u16, response: &Value, base: &str) -> Option<String>;
}

/// A pull request on the host.
#[derive(Default)]
pub(crate) struct OpenRequest {
    pub(super) number: u64,
    pub(super) url: String,
    pub(super) title: String,
    pub(super) body: String,
    pub(super) base: String,
    /// Its branch, unless that is in another repository.
    pub(super) own_branch: Option<String>,
}

pub(crate) struct NewRequest<'a> {
    /// A draft's title has its prefix.
    pub(super) title: &'a str,
    pub(super) body: &'a str,
    pub(super) branch: &'a str,
    pub(super) base: &'a str,
    pub(super) draft: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Changes {
    title: Option<String>,
    body: Option<String>,
    base: Option<String>,
}

impl Changes {
    /// `names` are the forge's for the title, the body and the base.
    pub(super) fn into_json(self, names: [&str; 3]) -> Value {
        let fields = names.into_iter().zip([self.title, self.body, self.base]);
        fields.filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// Encodes a value for a query string.
pub(super) fn encode(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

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
        let branch = &plan.branch;
        let forge = super::rules(self.forge_of(repository)?).ok_or_else(|| {
            let why = plain_host_message(
                &HostRule::for_destination(repository.host().clone(), repository.port()),
                "a pull request",
            );
            ProxyError::Call(format!("{branch} is pushed, but {why}"))
        })?;
        let prefixes = forge.draft_prefixes();
        let (prefix, title) = split_draft_prefix(spec.title.as_deref().unwrap_or(title), prefixes);
        let title = format!("{title:.MAX_TITLE$}").trim().to_owned();
        let text = spec.reply.as_deref().unwrap_or_default().replace(MARKER, "<!-- ");
        let text = forge.as_stored(format!("{text:.MAX_BODY$}\n\n{}", session_link(url)).trim());

        let (method, target, json) = match self.find_open(forge, repository, branch).await? {
            Some(open) => match changes(&open, prefixes, &title, &text, spec) {
                changes if changes == Changes::default() => return Ok(open.url),
                changes => forge.change(repository, open.number, changes),
            },
            None => {
                let draft = spec.draft || !prefix.is_empty();
                let body = &with_marker(&fingerprint(&title), &text);
                let prefix = prefixes.first().filter(|_| draft);
                let title = &prefix.map_or(title.clone(), |prefix| format!("{prefix} {title}"));
                forge.open(repository, &NewRequest { title, body, branch, base: &spec.base, draft })
            }
        };
        let (status, body) = self.send(method, &target, Some(&json)).await?;
        let response = serde_json::from_slice(&body).unwrap_or_default();
        forge.read(&response).map(|opened| opened.url).ok_or_else(|| {
            let why = forge.failure_reason(status, &response, &spec.base).unwrap_or_else(|| {
                "that is not its API's answer. Check the host's kind with: berth git list".into()
            });
            ProxyError::Call(format!(
                "{branch} is pushed, but {target} refused the pull request (HTTP {status}): \
                 {why:.1000}"
            ))
        })
    }

    async fn find_open(
        &self,
        forge: &'static dyn ForgeRules,
        repository: &Repository,
        branch: &str,
    ) -> Result<Option<OpenRequest>, ProxyError> {
        let mut page = 1;
        while let Some(url) = forge.search_url(repository, branch, page) {
            let (_, body) = self.send(Method::GET, &url, None).await?;
            let items: Vec<Value> = serde_json::from_slice(&body).unwrap_or_default();
            let found = items
                .iter()
                .filter_map(|item| forge.read(item))
                .find(|open| open.own_branch.as_deref() == Some(branch));
            if found.is_some() || items.is_empty() {
                return Ok(found);
            }
            page += 1;
        }
        Ok(None)
    }
}

/// A short digest that ignores line endings and surrounding space, because a host's editor changes
/// both.
fn fingerprint(text: &str) -> String {
    Digest::of(text.replace('\r', "").trim()).hex()[..12].to_owned()
}

fn with_marker(title_fingerprint: &str, text: &str) -> String {
    format!("{}\n\n{MARKER}{title_fingerprint} {} -->", text.trim(), fingerprint(text))
}

/// Returns what to change in an open pull request. Text that a person has edited is left alone, and
/// so are everything after the marker and whether it is a draft.
fn changes(
    open: &OpenRequest,
    draft_prefixes: &[&str],
    title: &str,
    text: &str,
    spec: &PullRequestSpec,
) -> Changes {
    let (draft_prefix, old_title) = split_draft_prefix(&open.title, draft_prefixes);
    let berth_part = open.body.split_once(MARKER).and_then(|(old_text, rest)| {
        let (fingerprints, added) = rest.split_once(" -->")?;
        let (title_fingerprint, text_fingerprint) = fingerprints.split_once(' ')?;
        (text_fingerprint == fingerprint(old_text)).then_some((title_fingerprint, added))
    });
    let is_berth_title = berth_part
        .is_some_and(|(title_fingerprint, _)| title_fingerprint == fingerprint(old_title));
    let is_retitled = spec.sets_title || is_berth_title;
    let body = berth_part.map(|(title_fingerprint, added)| {
        with_marker(&if is_retitled { fingerprint(title) } else { title_fingerprint.into() }, text)
            + added
    });
    Changes {
        title: (is_retitled && title != old_title).then(|| format!("{draft_prefix}{title}")),
        body: body.filter(|body| *body != open.body),
        base: (spec.sets_base && open.base != spec.base).then(|| spec.base.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn changed(title: &str, body: &str, spec: &PullRequestSpec) -> Value {
        let (title, body, base) = (title.into(), body.into(), "main".into());
        let open = OpenRequest { title, body, base, ..OpenRequest::default() };
        changes(&open, &["WIP:"], "New", "new", spec).into_json(["title", "body", "base"])
    }

    #[test]
    fn only_what_berth_wrote_is_rewritten() {
        let (usual, old) =
            (&PullRequestSpec::default(), with_marker(&fingerprint("Old"), "old\ntext"));
        let new = with_marker(&fingerprint("New"), "new");
        assert_eq!(changed("Old", &old, usual), json!({"title": "New", "body": new}));
        assert_eq!(changed("New", &new, usual), json!({}));
        let appended = format!("{}\r\nA bot's summary", old.replace('\n', "\r\n"));
        assert_eq!(changed("Old", &appended, usual)["body"], format!("{new}\r\nA bot's summary"));
        assert_eq!(
            changed("Theirs", &old, usual),
            json!({"body": with_marker(&fingerprint("Old"), "new")})
        );
        assert_eq!(changed("Old", &old.replace("text", "edited"), usual), json!({}));
        assert_eq!(changed("Theirs", "A person's own", usual), json!({}));
    }

    #[test]
    fn a_draft_stays_one_when_its_title_changes() {
        let (usual, old) = (&PullRequestSpec::default(), with_marker(&fingerprint("Old"), "new"));
        assert_eq!(changed("wip: Old", &old, usual)["title"], "wip: New");
        assert_eq!(changed("WIP: New", &with_marker(&fingerprint("New"), "new"), usual), json!({}));
    }

    #[test]
    fn a_title_and_a_base_that_the_user_names_are_set() {
        let named = PullRequestSpec {
            base: "v2".into(),
            sets_title: true,
            sets_base: true,
            ..PullRequestSpec::default()
        };
        assert_eq!(changed("Theirs", "", &named), json!({"title": "New", "base": "v2"}));
    }
}
