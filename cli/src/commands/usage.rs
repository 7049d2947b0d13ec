//! `berth usage`.

use anyhow::Result;
use berth_protocol::usage::Usage;
use jiff::tz::TimeZone;

use crate::output::{self, cost, duration, table};
use crate::{Context, times};

#[derive(clap::Args)]
pub(crate) struct Report {
    /// Show usage since this date, time or duration ago, such as 7d [default: 30d]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
}

impl Report {
    pub(crate) async fn execute(self, context: &Context) -> Result<()> {
        let zone = TimeZone::system();
        let since = self.since.map(|text| times::parse(&text, &zone, -1)).transpose()?;
        context.format.print(&context.client().await?.usage(since).await?, |report| {
            let line = |[user, environment, routine]: [&str; 3], sessions: u64, usage: &Usage| {
                let tokens = [
                    usage.input_tokens + usage.cache_write_tokens,
                    usage.cache_read_tokens,
                    usage.output_tokens,
                ];
                let [input, cached, output] = tokens.map(|count| count.to_string());
                let time = duration((usage.sandbox_seconds * 1e3) as u64);
                [
                    user.into(),
                    environment.into(),
                    routine.into(),
                    sessions.to_string(),
                    cost(usage.cost_usd),
                    input,
                    cached,
                    output,
                    time,
                ]
            };
            let rows = &report.rows;
            let total = (rows.len() > 1).then(|| {
                line(["Total", "", ""], rows.iter().map(|row| row.sessions).sum(), &report.total)
            });
            let lines = rows.iter().map(|row| {
                line(
                    [&row.user, &row.environment, row.routine.as_deref().unwrap_or("")],
                    row.sessions,
                    &row.usage,
                )
            });
            output::note(format_args!("Since {}", times::format(report.since, &zone)));
            let header = [
                "USER",
                "ENVIRONMENT",
                "ROUTINE",
                "SESSIONS",
                "COST",
                "INPUT",
                "CACHED",
                "OUTPUT",
                "SANDBOX",
            ];
            table(header, lines.chain(total), "No usage in this period.")
        })
    }
}
