//! Opening a session's pull request, with the token that only its proxy has.

use berth_protocol::github::Api;
use berth_protocol::lease::{Plan, Proposal};
use serde_json::{Value, json};

use crate::{Proxy, ProxyError};

/// Within GitHub's limit on a body, with room for the link.
const LONGEST_REPLY: usize = 60_000;

impl Proxy {
    /// Returns the address of the pull request of the plan's branch, which may have been open already.
    pub async fn propose(
        &self,
        plan: &Plan,
        title: &str,
        link: &str,
        proposal: &Proposal,
    ) -> Result<String, ProxyError> {
        let repository = plan.repositories.first().ok_or(ProxyError::Call("the session has no repository".into()))?;
        let (branch, name) = (&plan.branch, repository.name());
        let pulls = Api::of(repository.host(), repository.port()).url(&format!("/repos/{name}/pulls"));
        let call = async |url: &str, json: Option<&Value>| {
            let (status, body) = self.call(url, json).await?;
            Ok::<_, ProxyError>((status, serde_json::from_slice::<Value>(&body).unwrap_or_default()))
        };
        let reply = proposal.reply.as_deref().unwrap_or_default();
        let body = format!("{}\n\n{link}", &reply[..reply.floor_char_boundary(LONGEST_REPLY)]);
        let pull = json!({"title": title, "head": branch, "base": proposal.base, "body": body.trim_start()});
        let (status, answer) = call(&pulls, Some(&pull)).await?;
        let mut url = answer["html_url"].as_str().map(str::to_owned);
        if status == 422 {
            // The agent may have opened one itself.
            let head = format!("{}:{branch}", name.split('/').next().unwrap_or_default());
            let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("head", &head).finish();
            url =
                call(&format!("{pulls}?state=open&{query}"), None).await?.1[0]["html_url"].as_str().map(str::to_owned);
        }
        url.ok_or_else(|| {
            let said = [&answer["errors"][0]["message"], &answer["message"]].into_iter().find_map(Value::as_str);
            let said = said.unwrap_or("only GitHub and GitHub Enterprise are supported");
            ProxyError::Call(format!(
                "{branch} is pushed, and {pulls} refused a pull request with status {status}: {said}"
            ))
        })
    }
}
