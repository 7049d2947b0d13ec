//! Says in a sentence what an audit entry records.
//!
//! A route that is not in `PHRASES` is described by its summary in the OpenAPI document, so a route
//! needs a phrase only if that reads badly.

use std::collections::HashMap;
use std::sync::LazyLock;

use berth_protocol::team::AuditEntry;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::changes;

/// Each line has methods, a route after `/v1/`, and what the request does. `{x}` is the path's
/// parameter or the field of `detail` with that name. A part in brackets needs all of its values.
const PHRASES: &str = "
PUT agents/{name}: add the agent {name}
DELETE agents/{name}: remove the agent {name}
POST agents/{name}/import: import the agent {name}[ at version {version}]
POST agents/{name}/install: start an install of the agent {name}[ at version {version}]
PUT blobs/{digest}: upload a layer of an image
POST claude_code/routines/{routine}/fire: fire the routine {routine} with its token
POST code/keys/rotate: replace the key that signs session tokens
POST pools: create the pool[ {name}]
POST pools/{pool}/queue/{session}/retry: retry starting a runner for {session} in the pool {pool}
POST pools/{pool}/secrets: add a secret to the pool {pool}
DELETE pools/{pool}/secrets/{secret}: revoke {secret} of the pool {pool}
PUT connections/git/{host}: connect the git host {host}
DELETE connections/git/{host}: disconnect the git host {host}
POST connections/git/{host}/webhook: create a secret for their webhooks on {host}
DELETE connections/git/{host}/webhook: remove the secret for their webhooks on {host}
PUT connections/github/{host}: link their account on {host}
DELETE connections/github/{host}: unlink their account on {host}
POST connections/github/{host}/webhook: create a secret for their webhooks on {host}
DELETE connections/github/{host}/webhook: remove the secret for their webhooks on {host}
PUT connections/model/{scope}: store {scope} model key[ for {url}]
DELETE connections/model/{scope}: remove {scope} model key
PUT model-prices: set the price of a model[: {model}]
DELETE model-prices/{model}: remove the price of {model}
POST connectors: add the connector[ {name}][ at {host}]
PATCH connectors/{name}: change the allowed tools of the connector {name}
DELETE connectors/{name}: remove the connector {name}
POST connectors/{name}/test: test the connector {name}
POST connector-sign-ins: begin a sign-in to the connector[ {name}]
POST connector-sign-ins/finish: sign in to the connector[ {name}][ at {host}]
PUT declarations: apply environments and routines from a file[: {name}]
POST declarations/preview: preview environments and routines from a file
POST environments: create the environment[ {name}]
PUT environments: apply environments from a file[: {name}]
PUT,PATCH environments/{environment}: change the environment {environment}
DELETE environments/{environment}: delete the environment {environment}
POST environments/{environment}/credentials: store the credential[ {name}] in the environment {environment}
DELETE environments/{environment}/credentials/{name}: remove the credential {name} from the environment {environment}
POST environments/{environment}/unarchive: restore the environment {environment}
POST environments/{environment}/use: make the environment {environment} their default
PUT github/apps/{host}: register a GitHub App for {host}
DELETE github/apps/{host}: remove the GitHub App of {host}
PUT images/{name}: import the image {name}
POST images/{name}/build: start a build of the image {name}
PUT,PATCH me/git-identity: change their commit author
PUT sessions/{id}/ports/{port}/shared: share the preview of port {port} in {id}
DELETE sessions/{id}/ports/{port}/shared: stop sharing the preview of port {port} in {id}
POST sessions/{id}/ports/{port}/tickets: open the preview of port {port} in {id}
PUT profiles/{whose}: push the {whose} profile
DELETE profiles/{whose}: clear the {whose} profile
POST routines: create the routine[ {name}]
PUT,PATCH routines/{routine}: change the routine {routine}
POST routines/{routine}/resume: resume the routine {routine}
POST routines/{routine}/runs: run the routine {routine}
POST routines/{routine}/token: create a token for the routine {routine}
POST sessions: start a session[, {session_id}][, on {repositories}]
POST sessions/{id}/answers: answer a prompt in {id}
POST sessions/{id}/archive: archive {id}
POST sessions/{id}/unarchive: restore {id}
DELETE sessions/{id}: delete {id}
PUT sessions/{id}/auto-fix: switch on auto-fix in {id}
DELETE sessions/{id}/auto-fix: switch off auto-fix in {id}
PATCH sessions/{id}/auto-fix: change auto-fix in {id}
PUT,PATCH sessions/{id}/budget: change the limits of {id}
POST sessions/{id}/fork: fork {id}[ as {session_id}]
POST sessions/{id}/interrupt: interrupt {id}
POST sessions/{id}/messages: send a message to {id}
PUT attachments/{digest}: upload an attachment
DELETE sessions/{id}/messages/{turn}: withdraw a queued message in {id}
PATCH sessions/{id}/messages/{turn}: edit a queued message in {id}
POST sessions/{id}/pull-request: ask for a pull request from {id}
POST sessions/{id}/repositories: add the repository[ {repository}] to {id}
POST sessions/{id}/retry: retry {id}
PUT sessions/{id}/shared: share {id} with the team
DELETE sessions/{id}/shared: make {id} private
POST sessions/{id}/suspend: suspend {id}
POST sign-in/browser: sign in to the console[ with {name}]
GET sign-in/callback: sign in at the identity provider
POST sign-in/links: create a sign-in link
PUT,PATCH team: change the team's settings
POST team/sealing-key: replace the key that encrypts stored secrets
POST tokens: create the token[ {name}][ for {user}]
DELETE tokens/{id}: revoke the token {id}
PUT uploads/{digest}: upload a checkout
POST users: add the user[ {email}][ as {role}]
PUT users/{user}: change the user {user}
PUT,PATCH users/{user}/limits: change the limits of {user}
POST webhooks: add the webhook[ {name}][ to {host}]
POST webhooks/{name}/test: test the webhook {name}
";

/// The phrase for each action, such as `PATCH /v1/team`.
static BY_ACTION: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
    let mut phrases = HashMap::new();
    let document = serde_json::json!(crate::router::api().1);
    for (route, item) in document["paths"].as_object().into_iter().flatten() {
        for (method, operation) in item.as_object().into_iter().flatten() {
            let phrase = operation["summary"].as_str().and_then(|it| from_summary(route, it));
            phrases.extend(phrase.map(|it| (format!("{} {route}", method.to_uppercase()), it)));
        }
    }
    phrases.extend(written_phrases());
    phrases
});

fn written_phrases() -> impl Iterator<Item = (String, String)> {
    let lines = PHRASES.lines().filter_map(|line| line.split_once(' '));
    lines.flat_map(|(methods, rest)| {
        let (route, phrase) = rest.split_once(": ").unwrap_or_default();
        let root = if route.starts_with("pools") { "/v1/code/runners/self-hosted" } else { "/v1" };
        methods.split(',').map(move |method| (format!("{method} {root}/{route}"), phrase.into()))
    })
}

/// Turns "Pauses a routine, so that…" into "pause the routine {routine}".
fn from_summary(route: &str, summary: &str) -> Option<String> {
    let summary = summary.replace('\n', " ");
    let ends = [", ", ". ", ": ", " and ", " for owners"];
    let clause = ends.iter().fold(summary.as_str(), |it, end| it.split(end).next().unwrap_or(it));
    let (verb, object) = clause.trim_end_matches('.').split_once(' ')?;
    let verb = verb.to_lowercase();
    let verb = match verb.strip_suffix('s').filter(|_| verb != "this")? {
        it if it.ends_with("ie") => format!("{}y", &it[..it.len() - 2]),
        it if ["che", "she", "sse", "xe"].iter().any(|end| it.ends_with(end)) => {
            it[..it.len() - 1].into()
        }
        it => it.into(),
    };
    let object = object.replace("the caller's", "their");
    let segments: Vec<_> = route.split('/').collect();
    let Some(pair) = segments.windows(2).find(|pair| pair[1].starts_with('{')) else {
        return Some(format!("{verb} {object}"));
    };
    let noun = pair[0].trim_end_matches('s');
    // A session's id says what it is.
    let thing = if noun == "session" { pair[1].into() } else { format!("the {noun} {}", pair[1]) };
    let mention = ["a", "an", "the"]
        .map(|article| format!("{article} {noun}"))
        .into_iter()
        .find(|mention| object.contains(mention));
    Some(match mention {
        Some(mention) => format!("{verb} {}", object.replacen(&mention, &thing, 1)),
        None => format!("{verb} {object} in {thing}"),
    })
}

fn past_tense(verb: &str) -> String {
    const IRREGULAR: &str = "begin:began build:built find:found get:got give:gave \
        keep:kept let:let make:made put:put read:read run:ran say:said send:sent set:set \
        stop:stopped take:took withdraw:withdrew write:wrote";
    let mut known = IRREGULAR.split(' ').filter_map(|pair| pair.split_once(':'));
    match (known.find(|(base, _)| *base == verb), verb.strip_suffix('y')) {
        (Some((_, past)), _) => past.into(),
        (_, Some(stem)) if !stem.ends_with(['a', 'e', 'o']) => format!("{stem}ied"),
        _ => format!("{}ed", verb.strip_suffix('e').unwrap_or(verb)),
    }
}

/// Pairs each parameter of the action's route with its value in `path`.
pub(super) fn parameters<'a>(action: &'a str, path: &str) -> Vec<(&'a str, String)> {
    let pairs = action.split('/').zip(path.split('/')).filter_map(|(segment, value)| {
        let name = segment.strip_prefix('{')?.strip_suffix('}')?;
        Some((name, percent_decode_str(value).decode_utf8_lossy().into_owned()))
    });
    pairs.collect()
}

/// Finds a field in `detail`, in the objects inside it, or in each of a list.
fn field(detail: &Value, name: &str) -> Option<String> {
    let text = match detail {
        Value::Object(fields) => match fields.get(name) {
            Some(value) => field(value, "url")?,
            None => fields.values().filter(|it| it.is_object()).find_map(|it| field(it, name))?,
        },
        Value::Array(items) => {
            items.iter().filter_map(|item| field(item, name)).collect::<Vec<_>>().join(", ")
        }
        other => other.as_str()?.into(),
    };
    Some(text).filter(|text| !text.is_empty())
}

/// Fills in a phrase. The values are users' text, so they are never read as a phrase again.
fn fill(phrase: &str, entry: &AuditEntry) -> String {
    let parameters = parameters(&entry.action, &entry.path);
    let value = |name: &str| match parameters.iter().find(|(known, _)| *known == name) {
        Some(("scope", scope)) => Some(if scope == "org" { "the team's" } else { "their" }.into()),
        Some((_, value)) => Some(entry.names.get(value).unwrap_or(value).clone()),
        None => field(&entry.detail, name),
    };
    let part = |part: &str| -> Option<String> {
        let pieces = part.split(['{', '}']).enumerate();
        pieces.map(|(index, it)| if index % 2 == 0 { Some(it.into()) } else { value(it) }).collect()
    };
    phrase.split(['[', ']']).filter_map(part).collect()
}

fn deed(entry: &AuditEntry) -> String {
    let changed = |setting: &str| {
        entry.changes.iter().find(|change| change.setting == setting).map(|change| &change.to)
    };
    let phrase = match entry.action.as_str() {
        "DELETE /v1/tokens/{id}" if entry.path.ends_with("/current") => "sign out",
        "PUT /v1/users/{user}" if entry.changes.len() == 1 => match changed("disabled") {
            Some(Value::Bool(true)) => "disable the user {user}",
            Some(_) => "enable the user {user}",
            None => "change the user {user}",
        },
        action => match BY_ACTION.get(action) {
            Some(phrase) => phrase.as_str(),
            None => {
                let method = action.split(' ').next().unwrap_or_default();
                return format!("call {method} {}", entry.path);
            }
        },
    };
    fill(phrase, entry)
}

/// Such as "dev@a.test changed the environment web: network from trusted to full".
pub(super) fn sentence(entry: &AuditEntry) -> String {
    let (user, deed) = (&entry.user, deed(entry));
    // A request with no fixed purpose, such as a stream, says in its detail what it was for.
    let purpose = entry.detail.as_str().or(entry.detail["summary"].as_str());
    let purpose = purpose.map(|text| format!(" ({text})")).unwrap_or_default();
    let outcome = match entry.status {
        None => "which was cut off or is still going on",
        Some(401 | 403) => "which was not allowed",
        Some(400..500) => "which was refused",
        Some(500..) => "which failed",
        Some(_) => {
            let (verb, object) = deed.split_once(' ').unwrap_or((&deed, ""));
            let changes = entry.changes.iter().filter(|change| change.setting != "disabled");
            let changes: Vec<_> = changes.map(|it| changes::describe(it, &entry.names)).collect();
            let colon = if changes.is_empty() { "" } else { ": " };
            let (verb, changes) = (past_tense(verb), changes.join("; "));
            return format!("{user} {verb} {object}{purpose}{colon}{changes}");
        }
    };
    format!("{user} tried to {deed}{purpose}, {outcome}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn say(action: &str, path: &str, more: Value) -> String {
        let mut entry = json!({
            "id": "", "time": "2026-01-01T00:00:00Z", "user_id": "user_1", "user": "Ann", "via": "",
            "action": action, "path": path, "status": 200, "detail": null,
        });
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        sentence(&serde_json::from_value(entry).unwrap())
    }

    #[test]
    fn a_sentence_names_the_thing_and_what_changed() {
        let change = |setting: &str, from: Value, to: Value| json!({"names": {"env_1": "web"}, "changes": [{"setting": setting, "from": from, "to": to}]});
        let network = change("network", json!("none"), json!("full"));
        assert_eq!(
            say("PATCH /v1/environments/{environment}", "/v1/environments/env_1", network),
            "Ann changed the environment web: network from none to full"
        );
        let disabled = change("disabled", json!(false), json!(true));
        assert_eq!(
            say("PUT /v1/users/{user}", "/v1/users/bo%40a.test", disabled),
            "Ann disabled the user bo@a.test"
        );
        let hook = json!({"detail": {"settings": {"name": "[{host}]"}, "host": "a.test"}});
        assert_eq!(say("POST /v1/webhooks", "", hook), "Ann added the webhook [{host}] to a.test");
        assert_eq!(
            say(
                "PUT /v1/connections/model/{scope}",
                "/v1/connections/model/org",
                json!({"status": 403})
            ),
            "Ann tried to store the team's model key, which was not allowed"
        );
    }

    #[test]
    fn a_route_with_no_phrase_is_described_by_its_summary() {
        assert_eq!(
            say("POST /v1/routines/{routine}/pause", "/v1/routines/nightly/pause", json!({})),
            "Ann paused the routine nightly"
        );
        assert_eq!(
            say("POST /v1/gone/{id}", "/v1/gone/7", json!({})),
            "Ann called POST /v1/gone/7"
        );
        let phrase = |summary: &str| from_summary("/v1/sessions/{id}/x", summary);
        assert_eq!(phrase("Copies a file, if it can.").unwrap(), "copy a file in {id}");
        assert_eq!(phrase("Attaches to a session.").unwrap(), "attach to {id}");
        assert_eq!(phrase("A tar of the files."), None);
    }

    #[test]
    fn every_phrase_is_for_a_route() {
        let document = json!(crate::router::api().1);
        for (action, phrase) in written_phrases() {
            let (method, route) = action.split_once(' ').unwrap();
            assert!(document["paths"][route][method.to_lowercase()].is_object(), "{action}");
            assert!(!phrase.is_empty(), "{action}");
        }
    }
}
