//! The environment that a checkout's `berth.yaml` declares for `berth --cloud`.
//!
//! Anyone who can commit to the repository can edit that file, and so can a session. So it takes
//! effect only here, on the user's machine, and only after a yes if it could reach anything more.

use std::io::IsTerminal;

use anyhow::{Context as _, Result};
use berth_protocol::ErrorKind;
use berth_protocol::account::Role;
use berth_protocol::client::{Client, ClientError};
use berth_protocol::environment::{Applied, Change, Environment, EnvironmentSpec};
use berth_protocol::routine::Declarations;
use serde_json::{Value, json};

use super::apply::describe_change;
use crate::checkout::{Checkout, LastApplied};
use crate::manifest::widening::{CODE_SETTINGS, widened};
use crate::manifest::{self, DeclaredEnvironment};
use crate::output::{self, join, quote_name};
use crate::{Context, input};

/// Brings the environment up to date, and returns its id. `None` if the checkout declares none.
pub(super) async fn prepare(
    context: &Context,
    checkout: &Checkout,
    is_confirmed: bool,
) -> Result<Option<String>> {
    if !checkout.manifest().is_file() {
        return Ok(None);
    }
    let mut all = manifest::read_environments(&checkout.manifest())?;
    if all.len() > 1 {
        let (names, own) =
            (join(all.iter().map(|it| &it.spec.name), ", "), checkout.project_name());
        all.retain(|it| it.spec.name.to_lowercase() == own.to_lowercase());
        if all.is_empty() {
            output::warn(&format!(
                "berth.yaml declares several environments ({names}) and none is named {own}, so \
                 the session uses your default. To use one, run `berth env apply`, and add -e NAME."
            ));
        }
    }
    let Some(declared) = all.pop() else { return Ok(None) };
    let sync = Update { client: context.client().await?, checkout, declared, is_confirmed };
    let is_conflict = |error: &anyhow::Error| {
        error
            .downcast_ref::<ClientError>()
            .is_some_and(|it| it.code().kind() == ErrorKind::Conflict)
    };
    match sync.run().await {
        // Another `berth --cloud` may have applied the same file meanwhile.
        Err(error) if is_conflict(&error) => sync.run().await,
        other => other,
    }
    .map(Some)
}

/// An environment's settings in JSON, after the changes of a preview.
pub(super) fn settings_after(preview: &Applied, stored: Option<&Environment>) -> Value {
    let mut settings = json!(stored.map(|it| it.spec.clone()).unwrap_or_default());
    for change in &preview.settings {
        settings[&change.name] = change.to.clone();
    }
    settings
}

struct Update<'a> {
    client: Client,
    checkout: &'a Checkout,
    declared: DeclaredEnvironment,
    is_confirmed: bool,
}

impl Update<'_> {
    async fn run(&self) -> Result<String> {
        let (client, spec) = (&self.client, &self.declared.spec);
        let name = &spec.name;
        let all = client.environments().await?;
        let same_name = all.iter().filter(|it| it.spec.name.to_lowercase() == name.to_lowercase());
        let named = same_name.min_by_key(|it| it.spec.shared != spec.shared);
        let version =
            named.filter(|it| it.spec.shared == spec.shared).and_then(|it| it.spec.version);
        let declarations = Declarations {
            environments: vec![EnvironmentSpec { version, ..spec.clone() }],
            routines: Vec::new(),
        };
        let preview = match named.filter(|it| it.spec.shared && spec.shared) {
            // Only an owner can change it, so the others use it as it is.
            Some(shared) if client.me().await?.role != Role::Owner => Applied {
                id: shared.id.to_string(),
                name: name.clone(),
                change: Change::Unchanged,
                settings: Vec::new(),
            },
            _ => {
                let previews = client.preview_declarations(&declarations).await;
                previews.context("berth.yaml")?.pop().context("the preview is empty")?
            }
        };
        let stored = all.iter().find(|it| it.id.as_str() == preview.id);
        let last = stored.and_then(|stored| self.checkout.last_applied(stored));
        if let Some((stored, last)) = stored.zip(last.as_ref())
            && last.digest == LastApplied::new(stored, spec).digest
        {
            if preview.change == Change::Unchanged {
                self.checkout.record_applied(stored, spec);
            } else {
                output::warn(&format!(
                    "{name} has been changed since berth.yaml was applied, and the session uses it \
                     as it is. To see how they differ: berth env apply --dry-run"
                ));
            }
            return Ok(preview.id);
        }

        let mut reasons = self.reasons_to_ask(&preview, &all, stored, last).await?;
        if stored.is_none() && named.is_some() {
            reasons.push(format!("It hides the shared environment {name} from you."));
        }
        let changes = join(preview.settings.iter().flat_map(describe_change), "\n  ");
        let changes = if changes.is_empty() { changes } else { format!("\n  {changes}") };
        if !reasons.is_empty() && !self.is_confirmed {
            self.ask(preview.change, &changes, &reasons)?;
        }
        if preview.change != Change::Unchanged {
            client.apply_declarations(&declarations).await.context("berth.yaml")?;
            let shown = if stored.is_some() && reasons.is_empty() { changes.as_str() } else { "" };
            let done =
                format!("The environment {name} is {} from berth.yaml.{shown}", preview.change);
            output::note(printable(&done));
            self.checkout.forget_teleport();
        }
        let environment = match stored.filter(|_| preview.change == Change::Unchanged) {
            Some(stored) => stored.clone(),
            None => client.environment(name).await?.environment,
        };
        self.checkout.record_applied(&environment, spec);
        Ok(environment.id.to_string())
    }

    async fn reasons_to_ask(
        &self,
        preview: &Applied,
        all: &[Environment],
        stored: Option<&Environment>,
        last: Option<LastApplied>,
    ) -> Result<Vec<String>> {
        let name = &preview.name;
        let mut reasons = Vec::new();
        // The measure is what the checkout's sessions have had so far.
        let so_far = stored.filter(|_| last.is_some()).or(all.iter().find(|it| it.default));
        let before = so_far.map(|it| it.spec.clone()).unwrap_or_default();
        let wider = widened(&json!(before), &settings_after(preview, stored));
        if !wider.is_empty() {
            let wider = join(wider.iter().flat_map(describe_change), "\n    ");
            reasons.push(format!("It allows more than {} does:\n    {wider}", before.name));
        }
        if let Some(stored) = stored {
            let is_new_here = so_far.is_none_or(|so_far| so_far.id != stored.id);
            let changes_code = preview.settings.iter().any(|it| CODE_SETTINGS.contains(&&*it.name));
            let credentials = self.client.credentials(stored.id.as_str()).await?;
            let names =
                join(credentials.iter().map(|it| &it.name).chain(&stored.spec.connectors), ", ");
            if !names.is_empty() && (is_new_here || changes_code) {
                reasons.push(format!("What it runs can use the credentials of {name}: {names}."));
            }
            let is_from_file = last.is_some_and(|last| Some(last.version) == stored.spec.version);
            if preview.change == Change::Updated && !is_from_file {
                reasons.push(format!("It replaces settings of {name} that were made elsewhere."));
            }
        }
        if preview.change != Change::Unchanged {
            let files = &self.declared.files;
            for file in files.iter().filter(|file| !self.checkout.tracks(file)) {
                let file = file.display();
                reasons.push(format!("It gives sessions {file}, which is not in the repository."));
            }
            let with_manifest = [&files[..], &[self.checkout.manifest()]].concat();
            if self.checkout.may_be_from_session(&with_manifest) {
                reasons.push("A session may have written it.".into());
            }
        }
        Ok(reasons)
    }

    fn ask(&self, change: Change, changes: &str, reasons: &[String]) -> Result<()> {
        let name = quote_name(&self.declared.spec.name);
        let verb = match change {
            Change::Created => "create",
            Change::Updated => "change",
            Change::Unchanged => "use",
        };
        let reasons = join(reasons.iter().map(|reason| format!("- {reason}")), "\n");
        let text = printable(&format!(
            "berth.yaml would {verb} the environment {name}.{changes}\n{reasons}"
        ));
        require!(
            std::io::stdin().is_terminal() && std::io::stderr().is_terminal(),
            ConfirmationRequired,
            "{text}\nNothing was changed. To agree, add --yes. To ignore the file, add -e ENV"
        );
        output::note(text);
        require!(
            input::confirm("Go ahead?")?,
            Cancelled,
            "nothing was changed. To ignore berth.yaml, add -e ENV"
        );
        Ok(())
    }
}

/// A carriage return in a script could hide a line.
pub(super) fn printable(text: &str) -> String {
    output::sanitize(text).replace('\r', "\\r")
}
