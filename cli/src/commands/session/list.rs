//! `berth session list`.

use anyhow::Result;
use berth_protocol::SessionId;
use berth_protocol::client::Client;
use berth_protocol::session::{Session, State};
use berth_protocol::session_list::SessionFilter;
use console::{Alignment, measure_text_width, pad_str};
use jiff::Timestamp;

use crate::output::{self, Format, join, sanitize, table};
use crate::session_ref::short_id;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Include archived sessions
    #[arg(short, long)]
    all: bool,
    /// Include the sessions that others have shared
    #[arg(long)]
    shared: bool,
    /// List only sessions in these states: queued, starting, running, needs_input, idle,
    /// suspended, failed, archived
    #[arg(short, long, value_name = "STATE", value_delimiter = ',')]
    state: Vec<State>,
    /// List only sessions with this repository: NAME, [HOST/]OWNER/NAME or a URL
    #[arg(short = 'R', long, value_name = "REPO")]
    repo: Option<String>,
    /// List only sessions in this environment
    #[arg(short, long, value_name = "ENV")]
    environment: Option<String>,
    /// List only sessions that have all these words in their title, prompts, id, repository, branch
    /// or pull request
    #[arg(short = 'S', long, value_name = "WORDS")]
    search: Option<String>,
    /// The maximum number of sessions to list
    #[arg(short = 'L', long, value_name = "N", default_value_t = 100)]
    limit: u32,
}

impl List {
    pub(super) async fn execute(self, client: &Client, format: Format) -> Result<()> {
        let Self { all, shared, state, repo, environment, search, limit } = self;
        let state = (!state.is_empty()).then(|| join(state, ","));
        let has_filter = [&state, &repo, &environment, &search].iter().any(|it| it.is_some());
        let empty = if has_filter {
            "No sessions match."
        } else {
            "No sessions. Start one with: berth run 'TASK'"
        };
        let filter = SessionFilter {
            archived: all,
            shared,
            state,
            repository: repo,
            environment,
            search,
            limit: Some(limit.saturating_add(1)),
            ..SessionFilter::default()
        };
        let mut sessions = client.find_sessions(&filter).await?;
        let has_more = sessions.len() > limit as usize;
        sessions.truncate(limit as usize);
        format.print(&sessions, |sessions| match console::Term::stdout().size_checked() {
            Some((_, width)) if !sessions.is_empty() => terminal_table(sessions, width.into()),
            _ => pipe_table(sessions, empty),
        })?;
        if has_more {
            output::note(format_args!(
                "Showing the newest {limit}. There are more: raise --limit, or add a filter."
            ));
        }
        Ok(())
    }
}

/// The table for scripts: no value is truncated, and no cell is empty.
fn pipe_table(sessions: &[Session], empty: &str) -> String {
    let row = |s: &Session| {
        [
            s.session_id.to_string(),
            s.state.to_string(),
            s.environment.clone(),
            format!("{:.0}", s.created_at),
            join(repositories(s), ","),
            s.branch.clone(),
            s.pull_request.clone().unwrap_or_default(),
            join(&s.forked_from, ""),
            s.title.clone(),
        ]
        .map(|cell| if cell.is_empty() { "-".into() } else { cell })
    };
    let header = [
        "SESSION",
        "STATE",
        "ENVIRONMENT",
        "STARTED",
        "REPOSITORY",
        "BRANCH",
        "PR",
        "FORK_OF",
        "TITLE",
    ];
    table(header, sessions.iter().map(row), empty)
}

fn repositories(session: &Session) -> Vec<String> {
    let upload = session.upload.iter().map(|upload| format!("local/{}", upload.name));
    upload
        .chain(session.repositories.iter().map(|repository| repository.name().to_owned()))
        .collect()
}

/// The table for people, which fits in `width` columns.
fn terminal_table(sessions: &[Session], width: usize) -> String {
    let short = |id: &SessionId| {
        short_id(id, sessions.iter().map(|session| &session.session_id)).to_owned()
    };
    let column = |header, min_width, priority, cell: &dyn Fn(&Session) -> String| Column {
        header,
        cells: sessions.iter().map(|session| sanitize(&cell(session))).collect(),
        min_width,
        priority,
        truncates_start: false,
    };
    let repository = |s: &Session| match &repositories(s)[..] {
        [first, others @ ..] if !others.is_empty() => format!("{first} +{}", others.len()),
        all => join(all, ""),
    };
    let branch =
        |s: &Session| if repositories(s).is_empty() { String::new() } else { s.branch.clone() };
    let pull_request = |s: &Session| {
        join(
            s.pull_request.iter().flat_map(|url| url.rsplit('/').next()).map(|n| format!("#{n}")),
            "",
        )
    };
    let title = |s: &Session| {
        format!("{}{}", if s.forked_from.is_some() { "(fork) " } else { "" }, s.title)
    };
    let columns = vec![
        column("SESSION", FULL_WIDTH, 8, &|s| short(&s.session_id)),
        column("TITLE", 16, 7, &title),
        column("STATE", FULL_WIDTH, 6, &|s| s.state.to_string()),
        Column { truncates_start: true, ..column("REPOSITORY", 10, 5, &repository) },
        Column { truncates_start: true, ..column("BRANCH", 9, 3, &branch) },
        column("PR", FULL_WIDTH, 4, &pull_request),
        column("FORK OF", FULL_WIDTH, 1, &|s| {
            s.forked_from.as_ref().map(short).unwrap_or_default()
        }),
        column("ENVIRONMENT", 11, 0, &|s| s.environment.clone()),
        column("AGE", FULL_WIDTH, 2, &|s| short_age(s.created_at)),
    ];
    fit(columns, width)
}

fn short_age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "now".into(),
        minutes @ 1..60 => format!("{minutes}m"),
        minutes @ 60..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}

/// The `min_width` of a column that is never truncated.
const FULL_WIDTH: usize = usize::MAX;
const GAP: usize = 2;

struct Column {
    header: &'static str,
    cells: Vec<String>,
    min_width: usize,
    /// On a narrow terminal, the column with the lowest priority is left out first.
    priority: u8,
    /// Whether to cut the start of a long value, because its end says more.
    truncates_start: bool,
}

impl Column {
    fn lines(&self) -> impl Iterator<Item = &str> {
        [self.header].into_iter().chain(self.cells.iter().map(String::as_str))
    }

    fn full_width(&self) -> usize {
        self.lines().map(measure_text_width).max().unwrap_or(0)
    }

    fn render(&self, text: &str, width: usize) -> String {
        let text = match measure_text_width(text) > width {
            true if self.truncates_start => {
                let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
                format!("…{}", ends.find(|end| measure_text_width(end) < width).unwrap_or_default())
            }
            true => console::truncate_str(text, width, "…").into_owned(),
            false => text.to_owned(),
        };
        pad_str(&text, width + GAP, Alignment::Left, None).into_owned()
    }
}

/// Lays the columns out in `width`. It leaves out those that are empty or do not fit, and then
/// narrows those with the most room to spare.
fn fit(mut columns: Vec<Column>, width: usize) -> String {
    columns.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    let needed = |columns: &[Column]| {
        columns.iter().map(|one| one.full_width().min(one.min_width) + GAP).sum::<usize>()
    };
    while columns.len() > 1 && needed(&columns) > width + GAP {
        let lowest = columns.iter().map(|column| column.priority).min();
        columns.retain(|column| Some(column.priority) != lowest);
    }
    let mut widths: Vec<_> = columns.iter().map(Column::full_width).collect();
    while widths.iter().map(|width| width + GAP).sum::<usize>() > width + GAP {
        let spare = |at: &usize| widths[*at].saturating_sub(columns[*at].min_width);
        let Some(widest) = (0..columns.len()).filter(|at| spare(at) > 0).max_by_key(spare) else {
            break;
        };
        widths[widest] -= 1;
    }
    let mut lines = vec![String::new(); columns.first().map_or(0, |column| column.lines().count())];
    for (column, width) in columns.iter().zip(widths) {
        lines
            .iter_mut()
            .zip(column.lines())
            .for_each(|(line, text)| *line += &column.render(text, width));
    }
    join(lines.iter().map(|line| line.trim_end()), "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(width: usize) -> String {
        let column = |header, cell: &str, min_width, priority| Column {
            header,
            cells: vec![cell.into()],
            min_width,
            priority,
            truncates_start: header == "BRANCH",
        };
        let columns = vec![
            column("ID", "019b00000001", FULL_WIDTH, 3),
            column("TITLE", "修正 the login page", 8, 2),
            column("PR", "", FULL_WIDTH, 1),
            column("BRANCH", "claude/login-89abcdef", 9, 0),
        ];
        fit(columns, width)
    }

    #[test]
    fn a_table_fits_any_width_and_keeps_its_ids_whole() {
        for width in 12..80 {
            let table = fitted(width);
            assert!(
                table.lines().all(|line| measure_text_width(line) <= width)
                    && table.contains("019b00000001"),
                "{table}"
            );
        }
        let row = |width| fitted(width).lines().last().unwrap().to_owned();
        assert_eq!(row(80), "019b00000001  修正 the login page  claude/login-89abcdef");
        assert_eq!(row(33), "019b00000001  修正 th…  …89abcdef");
        assert_eq!(row(32), "019b00000001  修正 the login pa…");
    }
}
