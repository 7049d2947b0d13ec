//! Allows the URLs from which Git LFS transfers a repository's large files. The git host gives out
//! these URLs, and they are often on another host.
//!
//! A URL from an attached repository is allowed at every network level, for one method, if its git
//! host may choose that storage host. Nothing else on the storage host is allowed, and it gets no
//! token.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use berth_protocol::{Digest, Host};
use http::request::Parts;
use http::{Method, Uri};
use serde_json::Value;

use super::{FORGES, HOST_WRITE, ResponseKind};
use crate::denial::Denial;
use crate::destination::{Destination, check_names};
use crate::permit::Permit;
use crate::rules::UNLISTED;

/// git-lfs asks for 100 objects at a time, and their addresses take about 100 KiB.
pub(super) const MAX_BATCH_BYTES: usize = 8 << 20;

/// Past this limit the oldest URL is dropped. git-lfs finishes one batch before it is far into the
/// next.
const MAX_URLS: usize = 16_384;

const ACTIONS: [(&str, Method); 3] =
    [("download", Method::GET), ("upload", Method::PUT), ("verify", Method::POST)];

const OBJECT_STORES: [&str; 3] =
    ["storage.googleapis.com", "blob.core.windows.net", "r2.cloudflarestorage.com"];

/// The transfer URLs that one sandbox may use.
#[derive(Default)]
pub(crate) struct Transfers(Mutex<VecDeque<AllowedUrl>>);

struct AllowedUrl {
    to: Destination,
    request: Digest,
    git_host: Host,
}

fn is_within(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// Whether `git_host` may send a client to `storage`. Anyone can run a git host, so it must not be
/// able to allow arbitrary hosts, above all private ones. Only the public forges are trusted to
/// name any host.
fn may_choose(git_host: &Host, storage: &Destination) -> bool {
    let Some((git_name, name)) = git_host.name().zip(storage.host.name()) else {
        return *git_host == storage.host;
    };
    let is_s3 = is_within(name, "amazonaws.com")
        && name.split('.').any(|label| label == "s3" || label.starts_with("s3-"));
    let is_object_store = is_s3 || OBJECT_STORES.iter().any(|store| is_within(name, store));
    FORGES.contains(&git_name)
        || is_within(git_name, "ghe.com")
        || is_within(name, git_name)
        || (is_object_store && storage.port == 443)
}

fn digest(method: &Method, url: &Uri) -> Digest {
    Digest::of(format!("{method} {}?{}", url.path(), url.query().unwrap_or_default()))
}

impl Transfers {
    fn allowed(&self) -> MutexGuard<'_, VecDeque<AllowedUrl>> {
        self.0.lock().expect("no panic holds this lock")
    }

    /// Allows the URLs in a response of the batch API.
    pub(super) fn allow_batch(&self, git_host: &Host, json: &[u8]) {
        let batch: Value = serde_json::from_slice(json).unwrap_or_default();
        for object in batch["objects"].as_array().into_iter().flatten() {
            for (action, method) in ACTIONS {
                if let Some(url) = object["actions"][action]["href"].as_str() {
                    self.allow(git_host, method, url);
                }
            }
        }
    }

    /// Allows one method on an HTTPS URL, if `git_host` may choose its host.
    pub(super) fn allow(&self, git_host: &Host, method: Method, url: &str) {
        let Ok(url) = url.parse::<Uri>() else { return };
        let Ok((to, true)) = Destination::from_url(&url) else { return };
        if !may_choose(git_host, &to) {
            return;
        }
        let mut allowed = self.allowed();
        if allowed.len() == MAX_URLS {
            allowed.pop_front();
        }
        allowed.push_back(AllowedUrl {
            to,
            request: digest(&method, &url),
            git_host: git_host.clone(),
        });
    }

    /// Whether any allowed URL is at this destination.
    pub(crate) fn has_host(&self, to: &Destination) -> bool {
        self.allowed().iter().any(|entry| entry.to == *to)
    }

    /// Overrides `denial` if the request is for an allowed URL. The list of denied hosts is never
    /// overridden.
    pub(crate) fn check(
        &self,
        to: &Destination,
        tls: bool,
        request: &Parts,
        denial: Denial,
    ) -> Result<Permit, Denial> {
        let wanted = digest(&request.method, &request.uri);
        let allowed = self.allowed();
        let entry = allowed.iter().find(|entry| entry.to == *to && entry.request == wanted);
        let Some(entry) = entry.filter(|_| tls && matches!(denial.rule, UNLISTED | HOST_WRITE))
        else {
            return Err(denial);
        };
        check_names(to, request)?;
        Ok(Permit {
            response: Some(ResponseKind::LfsObject(entry.git_host.clone())),
            ..Permit::allowed_by("git lfs")
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn passes(transfers: &Transfers, line: &str, host: Option<&str>, rule: &'static str) -> bool {
        let (method, url) = line.split_once(' ').unwrap();
        let request = host
            .into_iter()
            .fold(http::Request::builder(), |request, host| request.header("host", host));
        let (request, ()) = request.method(method).uri(url).body(()).unwrap().into_parts();
        let (to, tls) = Destination::from_url(&request.uri).unwrap();
        let permit = transfers.check(&to, tls, &request, Denial::request(rule, "refused"));
        permit.is_ok_and(|permit| permit.add.is_empty())
    }

    fn github() -> Host {
        "github.com".parse().unwrap()
    }

    #[test]
    fn a_self_hosted_git_host_opens_only_itself_and_public_object_stores() {
        let opens = |host: &str| {
            let (transfers, url) = (Transfers::default(), format!("https://{host}/1"));
            transfers.allow(&"git.test".parse().unwrap(), Method::GET, &url);
            passes(&transfers, &format!("GET {url}"), None, UNLISTED)
        };
        for host in [
            "git.test:9000",
            "media.git.test",
            "files.s3.eu-west-1.amazonaws.com",
            "a.blob.core.windows.net",
        ] {
            assert!(opens(host), "{host}");
        }
        for host in [
            "other.test",
            "notgit.test",
            "10.0.0.1",
            "api.github.com",
            "sts.amazonaws.com",
            "s3.amazonaws.com.test",
            "s3.amazonaws.com:22",
        ] {
            assert!(!opens(host), "{host}");
        }
    }

    #[test]
    fn only_the_addresses_of_a_batch_are_opened() {
        let actions = json!({"upload": {"href": "https://store.test/1?key=a"},
            "verify": {"href": "https://lfs.test/verify"},
            "download": {"href": "http://plain.test/1"}});
        let transfers = Transfers::default();
        transfers.allow_batch(
            &github(),
            json!({"objects": [{"error": {}}, {"actions": actions}]}).to_string().as_bytes(),
        );
        let upload = "PUT https://store.test/1?key=a";
        assert!(
            passes(&transfers, upload, None, UNLISTED)
                && passes(&transfers, upload, None, HOST_WRITE)
        );
        assert!(passes(&transfers, "POST https://lfs.test/verify", None, UNLISTED));
        assert!(
            !passes(&transfers, upload, None, "denied host")
                && !passes(&transfers, upload, None, "no policy")
        );
        assert!(!passes(&transfers, upload, Some("other.test"), UNLISTED));
        for other in [
            "GET https://store.test/1?key=a",
            "PUT https://store.test/1?key=b",
            "PUT https://store.test/2?key=a",
            "PUT https://store.test:8443/1?key=a",
            "PUT http://store.test:443/1?key=a",
            "PUT https://lfs.test/1?key=a",
            "GET http://plain.test/1",
        ] {
            assert!(!passes(&transfers, other, None, UNLISTED), "{other}");
        }
    }

    #[test]
    fn the_oldest_address_is_forgotten() {
        let transfers = Transfers::default();
        (0..=MAX_URLS).for_each(|number| {
            transfers.allow(&github(), Method::GET, &format!("https://store.test/{number}"))
        });
        let open = [0, 1].map(|number| {
            passes(&transfers, &format!("GET https://store.test/{number}"), None, UNLISTED)
        });
        assert_eq!(open, [false, true]);
    }
}
