//! `berth audit`.

use anyhow::Result;
use jiff::tz::TimeZone;

use crate::{Context, output, times};

#[derive(clap::Args)]
pub(crate) struct Audit {
    /// Print only the entries since this date, time or duration ago, such as 7d
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

impl Audit {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let since =
            self.since.map(|text| times::parse(&text, &TimeZone::system(), -1)).transpose()?;
        let client = context.client().await?;
        let mut last: Option<String> = None;
        loop {
            let page = client.audit(since, last.as_deref()).await?;
            for entry in &page {
                output::write(serde_json::to_string(entry)? + "\n")?;
            }
            let Some(entry) = page.last() else { return Ok(()) };
            last = Some(entry.id.clone());
        }
    }
}
