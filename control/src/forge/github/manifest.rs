//! The manifest from which GitHub creates berth's App.

use berth_protocol::Invalid;
use berth_protocol::github::{
    APP_PERMISSIONS, AppOptions, ManifestForm, WEBHOOK_EVENTS, callback_url, webhook_path,
};
use serde_json::{Value, json};
use url::Url;

use crate::forge::Site;

/// Where GitHub sends a browser back to: the console, or else the port of `berth github`.
pub(crate) fn callback(public_url: &str, is_console: bool) -> String {
    if is_console {
        format!("{}/settings/github/callback", public_url.trim_end_matches('/'))
    } else {
        callback_url()
    }
}

/// The App lists both callbacks, so that users can link their accounts from either.
pub(crate) fn manifest_form(
    site: &Site,
    public_url: &str,
    options: AppOptions,
) -> Result<ManifestForm, Invalid> {
    let is_login = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let owner = match &options.org {
        Some(org) if is_login(org) => format!("/organizations/{org}"),
        Some(_) => return Err(Invalid::new("give the organisation as its address has it: acme")),
        None => String::new(),
    };
    let name = options.name.or(options.org.map(|org| format!("berth for {org}")));
    let callback_url = callback(public_url, options.console);
    let mut manifest = json!({
        "name": name.unwrap_or("berth".into()),
        "url": public_url,
        "public": !options.private,
        "redirect_url": callback_url,
        "callback_urls": ([false, true].map(|is_console| callback(public_url, is_console))),
        "default_permissions": APP_PERMISSIONS.into_iter().collect::<Value>(),
    });
    if let Some(server) = options.webhook {
        let server =
            Url::parse(&server).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let server = server
            .ok_or_else(|| Invalid::new("the webhook's URL must start with https:// or http://"))?;
        let path = webhook_path(&site.name(), None);
        let url = format!("{}{path}", server.as_str().trim_end_matches('/'));
        manifest["hook_attributes"] = json!({"url": url});
        manifest["default_events"] = json!(WEBHOOK_EVENTS);
    }
    let url = format!("https://{}{owner}/settings/apps/new", site.name());
    Ok(ManifestForm { url, manifest: manifest.to_string(), callback_url })
}
