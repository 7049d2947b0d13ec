//! What github.com does beyond git and its API: large files, downloads, renamed repositories and
//! protected workflows.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Response;
use serde_json::json;

use super::{RecordedRequest, respond};
use crate::bed::github::GitHub;

/// `acme/private-old` has been renamed to this.
const RENAMED: &str = "acme/private";

/// It refuses every push, as GitHub does one that changes a workflow without the scope for that.
const WITH_WORKFLOWS: &str = "acme/workflows";

const VERIFY_LOGIN: &str = "RemoteAuth for-verifying";

/// `None` leaves the request to the other mocks.
pub(super) fn serve(
    scratch: &Path,
    github: &GitHub,
    request: &RecordedRequest,
) -> Option<Response<Bytes>> {
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let authorization = request.header("authorization");
    let token = match authorization.and_then(|value| value.split_once(' ')) {
        Some(("Basic", login)) => String::from_utf8(BASE64_STANDARD.decode(login).ok()?)
            .ok()?
            .split_once(':')?
            .1
            .to_owned(),
        other => other.unwrap_or_default().1.to_owned(),
    };
    let repository = segments
        .iter()
        .take(2)
        .copied()
        .collect::<Vec<_>>()
        .join("/")
        .trim_end_matches(".git")
        .to_owned();
    let may = |write: bool| {
        github.has_access(&token, &repository, write)
            || !(write || repository.contains("/private") || !token.is_empty())
    };
    let object = |oid: &str| scratch.join(format!("lfs-{oid}"));
    Some(match (request.host.as_str(), request.method.as_str(), &segments[..]) {
        ("raw.githubusercontent.com" | "codeload.github.com", ..) if may(false) => {
            respond(200, &[], format!("from {repository}\n"))
        }
        ("raw.githubusercontent.com" | "codeload.github.com", ..) => {
            respond(404, &[], "404: Not Found\n")
        }

        ("github.com", "POST", [_, _, "info", "lfs", "objects", "batch"]) => {
            match request.json()["operation"] == "upload" {
                uploads if may(uploads) => batch(request, &repository, uploads),
                _ => respond(401, &[], ""),
            }
        }
        ("github-cloud.s3.amazonaws.com", "PUT", [.., oid])
            if authorization == Some(&format!("AWS4-HMAC-SHA256 {oid}")) =>
        {
            std::fs::write(object(oid), &request.body).map(|()| respond(200, &[], "")).unwrap()
        }
        // A signed address is refused if the request has a login too.
        ("github-cloud.githubusercontent.com", "GET", [.., oid])
            if authorization.is_none() && query.contains("Signature") =>
        {
            respond(200, &[], std::fs::read(object(oid)).unwrap())
        }
        ("lfs.github.com", "POST", [.., oid, "verify"])
            if authorization == Some(VERIFY_LOGIN) && object(oid).exists() =>
        {
            respond(200, &[], "")
        }
        (
            "github-cloud.s3.amazonaws.com"
            | "github-cloud.githubusercontent.com"
            | "lfs.github.com",
            ..,
        ) => respond(403, &[], ""),

        ("github.com", "GET", [_, _, "info", "refs"])
            if repository == "acme/private-old" && may(false) =>
        {
            respond(
                301,
                &[("location", &format!("https://github.com/{RENAMED}.git/info/refs?{query}"))],
                "",
            )
        }
        ("api.github.com", method, ["repos", "acme", "private-old", ..]) if !token.is_empty() => {
            let location = request.path.replacen(
                "/repos/acme/private-old",
                "https://api.github.com/repositories/77",
                1,
            );
            respond(
                if method == "GET" { 301 } else { 307 },
                &[("location", &location)],
                r#"{"message": "Moved Permanently"}"#,
            )
        }
        ("api.github.com", "GET", ["repositories", "77"]) if !token.is_empty() => respond(
            200,
            &[],
            json!({"full_name": RENAMED, "html_url": format!("https://github.com/{RENAMED}")})
                .to_string(),
        ),

        ("github.com", "POST", [_, _, "git-receive-pack"]) if repository == WITH_WORKFLOWS => {
            refuse_workflow(&request.body)
        }
        _ => return None,
    })
}

/// Uploads, their verification and downloads each go to a host of their own.
fn batch(request: &RecordedRequest, repository: &str, uploads: bool) -> Response<Bytes> {
    let mut objects = request.json()["objects"].take();
    for object in objects.as_array_mut().into_iter().flatten() {
        let oid = object["oid"].as_str().unwrap().to_owned();
        object["actions"] = match uploads {
            true => json!({
                "upload": {"href": format!("https://github-cloud.s3.amazonaws.com/alambic/media/1/{oid}?actor_id=1"),
                    "header": {"Authorization": format!("AWS4-HMAC-SHA256 {oid}")}},
                "verify": {"href": format!("https://lfs.github.com/{repository}/objects/{oid}/verify"), "header": {"Authorization": VERIFY_LOGIN}},
            }),
            false => {
                json!({"download": {"href": format!("https://github-cloud.githubusercontent.com/alambic/media/1/{oid}?X-Amz-Credential=a%2Fb&X-Amz-Signature=1")}})
            }
        };
    }
    respond(
        200,
        &[("content-type", "application/vnd.git-lfs+json")],
        json!({"objects": objects}).to_string(),
    )
}

fn refuse_workflow(push: &[u8]) -> Response<Bytes> {
    let packet = |text: &str| format!("{:04x}{text}", text.len() + 4);
    let commands = String::from_utf8_lossy(push);
    let branch = commands.split([' ', '\0']).find(|word| word.starts_with("refs/")).unwrap();
    let why = "refusing to allow a Personal Access Token to create or update workflow \
               `.github/workflows/ci.yml` without `workflow` scope";
    let report = packet("unpack ok\n") + &packet(&format!("ng {branch} {why}\n")) + "0000";
    respond(
        200,
        &[("content-type", "application/x-git-receive-pack-result")],
        packet(&format!("\x01{report}")) + "0000",
    )
}
