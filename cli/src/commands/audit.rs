//! `berth audit`.

use anyhow::Result;
use berth_protocol::team::AuditFilter;
use jiff::tz::TimeZone;

use crate::{Context, output, times};

#[derive(clap::Args)]
pub(crate) struct Audit {
    /// Print only the entries since this date, time or duration ago, such as 7d
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Print only the requests of this user
    #[arg(long, value_name = "EMAIL")]
    user: Option<String>,
    /// Print only the entries that have all of these words, such as a name or a token's id
    #[arg(long, value_name = "WORDS")]
    search: Option<String>,
    /// Print only the requests that were refused or failed
    #[arg(long)]
    failed: bool,
    /// Print each entry as a sentence, and not as JSON
    #[arg(long)]
    sentences: bool,
}

impl Audit {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let since =
            self.since.map(|text| times::parse(&text, &TimeZone::system(), -1)).transpose()?;
        let client = context.client().await?;
        let (user, search, failed) = (self.user, self.search, self.failed);
        let mut filter = AuditFilter { since, user, search, failed, ..Default::default() };
        let zone = TimeZone::system();
        loop {
            let page = client.audit(&filter).await?;
            for entry in &page {
                let line = if self.sentences {
                    let time = times::format(entry.time, &zone);
                    format!("{time}  {}", output::sanitize(&entry.summary))
                } else {
                    serde_json::to_string(entry)?
                };
                output::write(line + "\n")?;
            }
            let Some(entry) = page.last() else { return Ok(()) };
            filter.after = Some(entry.id.clone());
        }
    }
}
